/** The `toolgate exec` process, and its lines. */

import { spawn } from "node:child_process";
import { resolve } from "node:path";
import type { Readable } from "node:stream";
import { type Message, PROTOCOL_VERSION } from "./messages.js";
import type { Options } from "./types.js";

/** How long toolgate gets to end its commands and write their records. */
const CLOSE_TIMEOUT_MS = 30_000;
const LAST_WORDS = 20;

/** How toolgate is started. It is plain data, so that it can be handed to a worker. */
export interface Launch {
  binary: string;
  args: string[];
  cwd: string;
  env: NodeJS.ProcessEnv;
}

export interface Connection {
  send(line: string): void;
  /** Ends the input, at which toolgate ends its calls and exits. */
  close(): void;
}

export function launchOf(options: Options): Launch {
  const { binary = "toolgate", workspace, policy, audit } = options;
  const flags = {
    workspace: workspace === undefined ? undefined : resolve(workspace),
    policy: policy === undefined ? undefined : resolve(policy),
    audit: audit === undefined ? undefined : resolve(audit),
    default: options.default,
    tools: options.tools?.join(","),
    approver: options.approver || options.answerer ? "stdio" : undefined,
  };
  const given = Object.entries(flags).filter(([, value]) => value !== undefined);
  const args = given.map(([name, value]) => `--${name}=${value}`);
  return {
    // toolgate starts in the workspace, where a relative path could be the model's.
    binary: binary.includes("/") ? resolve(binary) : binary,
    args: ["exec", ...args, ...(options.readOnly ? ["--read-only"] : []), ...(options.args ?? [])],
    cwd: flags.workspace ?? process.cwd(),
    env: { ...(options.env ?? process.env) },
  };
}

/** Starts toolgate and says hello. `deliver` gets `hello` first if all goes well, and `ended` last. */
export function connect({ binary, args, cwd, env }: Launch, deliver: (message: Message) => void): Connection {
  // In a session of its own it misses the terminal's Ctrl-C, which is the program's to handle.
  const child = spawn(binary, args, { cwd, env, detached: true });
  let cause: string | undefined;
  let isGreeted = false;
  let lastWords: string[] = [];
  const giveUp = (why: unknown): void => {
    cause ??= `the session with toolgate broke: ${why}`;
    child.kill();
  };

  eachLine(child.stderr, (line) => {
    lastWords = [...lastWords, line].slice(-LAST_WORDS);
    // Before that, it is likely to be why toolgate will not start, and to be thrown.
    if (isGreeted) deliver({ type: "warning", message: line });
  });
  eachLine(child.stdout, (line) => {
    let message: Message;
    try {
      message = JSON.parse(line);
    } catch (error) {
      return giveUp(error);
    }
    if (message.type === "error" && message.tool_use_id === undefined) return giveUp(message.message);
    if (message.type === "hello") {
      if (message.version !== PROTOCOL_VERSION) return giveUp(`it speaks version ${message.version}`);
      isGreeted = true;
      for (const warning of lastWords) deliver({ type: "warning", message: warning });
    }
    deliver(message);
  });
  // If toolgate has gone, `close` says why.
  child.stdin.on("error", () => {});
  child.on("error", (error) => {
    cause ??= `toolgate did not start in ${cwd}: ${error.message}`;
  });
  child.on("close", (status, signal) => {
    const how = signal ? `toolgate was ended by ${signal}` : `toolgate exited with status ${status}`;
    deliver({ type: "ended", message: cause ?? [how, ...lastWords].join("\n") });
  });

  const send = (line: string): void => void child.stdin.write(`${line}\n`);
  send(JSON.stringify({ type: "hello" }));
  return {
    send,
    close() {
      cause ??= "the session is closed";
      child.stdin.end();
      setTimeout(() => child.kill("SIGKILL"), CLOSE_TIMEOUT_MS).unref();
    },
  };
}

/** `readline` would also break a line at U+2028, which JSON may hold as it is. */
function eachLine(stream: Readable, take: (line: string) => void): void {
  let start = "";
  stream.setEncoding("utf8").on("data", (chunk: string) => {
    const lines = chunk.split("\n");
    lines[0] = start + lines[0];
    start = lines.pop() ?? "";
    lines.forEach(take);
  });
}
