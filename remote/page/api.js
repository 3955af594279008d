// Requests to the server. The token is in this origin's storage, which no other port or site reads.

const TOKEN = "toolgate-token-1";

export const isPaired = () => localStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export function keepToken(token) {
  if (token === null) localStorage.removeItem(TOKEN);
  else localStorage.setItem(TOKEN, token);
}

/** An error response from the server. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} method
 * @param {string} path under `/api/`
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 */
export async function request(method, path, body, signal) {
  const headers = { authorization: `Bearer ${localStorage.getItem(TOKEN)}`, "content-type": "application/json" };
  const options = { method, headers, body: JSON.stringify(body), signal, redirect: /** @type {const} */ ("error") };
  const response = await fetch(`/api/${path}`, options).catch(() => {
    throw new Error("your computer cannot be reached");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  const said = isJson ? (await response.json()).error : (await response.text()).slice(0, 200);
  throw new Refusal(response.status, said || `the server answered ${response.status}`);
}

/**
 * Sends an action to a session. Refused while the page is disconnected, since it may show a stale state.
 * @param {string} session
 * @param {string} action
 * @param {object} [body]
 */
export async function act(session, action, body) {
  if (!document.body.classList.contains("live")) throw new Error("the page is not connected");
  await request("POST", `sessions/${session}/${action}`, body);
}

/**
 * The events of a response. `EventSource` could not send the token.
 * @param {Response} response
 * @param {() => void} onBytes is told of every sign of life, even within a long event
 * @returns {AsyncGenerator<any>}
 */
export async function* events(response, onBytes = () => {}) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
    onBytes();
    const lines = piece.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
    }
  }
}
