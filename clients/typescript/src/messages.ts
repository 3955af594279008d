/** The protocol's messages, and the state of one call. Both kinds of session share this. */

import { OutputLimitError, ToolgateError } from "./errors.js";
import type * as api from "./types.js";

export const PROTOCOL_VERSION = 1;
const MAX_OUTPUT = 64 << 20;

export type Request = { type: string; id: string; [field: string]: unknown };
export type Asking = api.ApprovalRequest | { type: "question"; id: string; questions: api.Question[] };
export type Progress =
  | ({ type: "output"; id: string; channel: "stdout" | "stderr" } & ({ text: string } | { base64: string }))
  | { type: "rerun"; id: string };
export type Tools = { type: "tools"; id: string; tools: api.Definition[] };
export type Answer = api.ToolResult | Tools | { type: "error"; message: string; tool_use_id?: string };
/** A line from toolgate, or one of two that this library makes: `warning`, and `ended`, which is the last. */
export type Message =
  | Asking
  | Progress
  | Answer
  | api.Notification
  | ({ type: "hello" } & api.Hello)
  | { type: "warning" | "ended"; message: string };

let numbered = 0;
export const nextId = (): string => `call-${++numbered}`;

export function toolUse(name: string, input: unknown, options: api.CallOptions): Request {
  return { type: options.onOutput ? "stream_tool_use" : "tool_use", id: options.id ?? nextId(), name, input };
}

export function run(command: string, options: api.RunOptions): Request {
  const { stdin = "", timeout, mergeStderr, linger } = options;
  return {
    type: "run",
    id: options.id ?? nextId(),
    input: { command, timeout: timeout === undefined ? undefined : Math.ceil(timeout) },
    stdin: Buffer.from(stdin).toString("base64"),
    merge_stderr: mergeStderr,
    linger,
  };
}

/** Calls whichever callback is for this request. */
export function ask(options: api.Options, request: Asking): unknown {
  if (request.type === "question") return options.answerer ? options.answerer(request.questions) : {};
  return options.approver ? options.approver(request) : false;
}

export function reply({ type, id }: Asking, answer: unknown): Request {
  const fields = typeof answer === "boolean" ? { allow: answer } : answer;
  if (fields instanceof Object && !(fields instanceof Promise)) {
    if (type === "question") return { type: "answer", id, answers: fields };
    // Nothing else is taken for its truth, since the text "no" would be a yes.
    if ("allow" in fields && typeof fields.allow === "boolean") return { ...fields, type: "approval", id };
  }
  throw new TypeError(`${String(answer)} is no answer to a message of type ${type}`);
}

/** The reply that turns down either kind of request. */
export function denial({ id }: Asking): Request {
  return { type: "approval", id, allow: false, reason: "The call was given up." };
}

export function idOf(message: Answer): string | undefined {
  return message.type === "tools" ? message.id : message.tool_use_id;
}

export function warn(problem: unknown): void {
  process.emitWarning(problem instanceof Error ? problem : String(problem), "ToolgateWarning");
}

/** A request that has been sent, and whose answer has not yet been handed over. */
export class Call {
  /** What to throw in place of the answer. It is wrapped, since anything at all can be thrown. */
  failure?: { error: unknown };
  #kept: api.Output[] = [];
  #held = 0;

  constructor(
    readonly request: Request,
    private readonly cancel: () => void,
    private readonly maxOutput = MAX_OUTPUT,
  ) {}

  fail(error: unknown): void {
    if (this.failure) return;
    this.failure = { error };
    this.cancel();
  }

  /** Takes a piece of output into memory, unless the call has failed. */
  hold(progress: Progress): api.Output | undefined {
    const output = decode(progress);
    this.#held += output.data.length;
    if (this.#held > this.maxOutput) this.fail(new OutputLimitError(this.maxOutput));
    return this.failure ? undefined : output;
  }

  /** The caller has seen this piece. A `run` keeps it, and any other call lets it go. */
  release(output: api.Output): void {
    if (this.request.type !== "run") this.#held -= output.data.length;
    else if (output.channel === "rerun") this.#kept = [];
    else this.#kept.push(output);
  }

  /** What the caller gets: the tools, a result, or for a `run` its output too. */
  conclude(answer: Answer): unknown {
    if (this.failure) throw this.failure.error;
    if (answer.type === "error") throw new ToolgateError(answer.message);
    if (answer.type === "tools") return answer.tools;
    if (this.request.type !== "run") return answer;
    const { content, meta } = answer;
    const joined = (channel: string): Buffer =>
      Buffer.concat(this.#kept.filter((it) => it.channel === channel).map((it) => it.data));
    const [stdout, stderr] = [joined("stdout"), joined("stderr")];
    return {
      exitCode: meta.exit_code,
      stdout,
      stderr,
      remarks: String(content),
      meta,
    } satisfies api.Completed;
  }
}

function decode(progress: Progress): api.Output {
  if (progress.type === "rerun") return { channel: "rerun", data: Buffer.alloc(0) };
  const data = "text" in progress ? Buffer.from(progress.text) : Buffer.from(progress.base64, "base64");
  return { channel: progress.channel, data };
}
