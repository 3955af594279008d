/** A session whose calls return promises. */

import { SessionEndedError } from "./errors.js";
import * as messages from "./messages.js";
import { type Connection, connect, launchOf } from "./process.js";
import type * as api from "./types.js";

interface Open {
  call: messages.Call;
  onOutput: api.CallOptions["onOutput"];
  /** Settles when the output so far has been through `onOutput`. */
  shown: Promise<void>;
  resolve(answer: messages.Answer): void;
  reject(error: unknown): void;
}

/** One session of `toolgate exec`. Any number of calls may be open at once. */
export class Toolgate implements AsyncDisposable {
  readonly #options: api.Options;
  readonly #connection: Connection;
  readonly #open = new Map<string, Open>();
  /** The latest reply that is due for each id. toolgate takes them in the order of its requests. */
  readonly #replies = new Map<string, Promise<void>>();
  readonly #hello = deferred<api.Hello>();
  readonly #exit = deferred<void>();
  #end?: string;

  private constructor(options: api.Options) {
    this.#options = options;
    this.#connection = connect(launchOf(options), (message) => this.#route(message));
  }

  /** Starts a session. It keeps the program alive until it is closed. */
  static async start(options: api.Options = {}): Promise<Toolgate> {
    const gate = new Toolgate(options);
    await gate.hello();
    return gate;
  }

  /** Describes the session. */
  hello(): Promise<api.Hello> {
    return this.#hello.promise;
  }

  /** The tools, for a model. */
  async tools(): Promise<api.Definition[]> {
    return this.#exchange({ type: "list_tools", id: messages.nextId() }, {});
  }

  /** Makes a model's tool call. If a callback throws, the call is cancelled and fails with that error. */
  async call(name: string, input: unknown, options: api.CallOptions = {}): Promise<api.ToolResult> {
    return this.#exchange(messages.toolUse(name, input, options), options);
  }

  /** Runs a line of bash, and returns all of its output as bytes. It is judged as a `Bash` call is. */
  async run(command: string, options: api.RunOptions = {}): Promise<api.Completed> {
    return this.#exchange(messages.run(command, options), options);
  }

  /** Ends the call with this id. Its result has the output so far. */
  cancel(id: string): void {
    this.#send({ type: "cancel", id });
  }

  /** Ends every call and job, and waits until the log says so. */
  close(): Promise<void> {
    this.#end ??= "the session is closed";
    this.#connection.close();
    return this.#exit.promise;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #send(message: messages.Request): void {
    this.#connection.send(JSON.stringify(message));
  }

  async #exchange<T>(request: messages.Request, { signal, onOutput }: api.CallOptions): Promise<T> {
    signal?.throwIfAborted();
    if (this.#end !== undefined) throw new SessionEndedError(this.#end);
    if (this.#open.has(request.id)) throw new RangeError(`a call with the id ${request.id} is still open`);
    this.#send(request);
    const call = new messages.Call(request, () => this.cancel(request.id), this.#options.maxOutput);
    const { promise, resolve, reject } = deferred<messages.Answer>();
    const open = { call, onOutput, shown: Promise.resolve(), resolve, reject };
    const abort = (): void => call.fail(signal?.reason);
    this.#open.set(request.id, open);
    signal?.addEventListener("abort", abort);
    try {
      const answer = await promise;
      if (!call.failure) await open.shown;
      return call.conclude(answer) as T;
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#open.delete(request.id);
    }
  }

  #route(message: messages.Message): void {
    switch (message.type) {
      case "hello":
        this.#hello.resolve(message);
        break;
      case "tool_result":
      case "tools":
      case "error":
        this.#open.get(messages.idOf(message) ?? "")?.resolve(message);
        break;
      case "output":
      case "rerun":
        this.#show(message);
        break;
      case "approval_request":
      case "question":
        this.#ask(message);
        break;
      case "notification":
        void (async () => this.#options.onNotification?.(message))().catch(messages.warn);
        break;
      case "warning":
        messages.warn(message.message);
        break;
      case "ended":
        this.#end ??= message.message;
        for (const waiting of [this.#hello, ...this.#open.values()]) {
          waiting.reject(new SessionEndedError(this.#end));
        }
        this.#exit.resolve();
        break;
    }
  }

  #show(progress: messages.Progress): void {
    const open = this.#open.get(progress.id);
    const output = open?.call.hold(progress);
    if (!open || !output) return;
    const show = async (): Promise<void> => {
      if (!open.call.failure) await open.onOutput?.(output);
      open.call.release(output);
    };
    open.shown = open.shown.then(show).catch((error) => open.call.fail(error));
  }

  #ask(request: messages.Asking): void {
    // A background job's request has no call waiting behind it.
    const call = this.#open.get(request.id)?.call;
    const answer = async (): Promise<void> => {
      try {
        if (call?.failure) return this.#send(messages.denial(request));
        this.#send(messages.reply(request, await messages.ask(this.#options, request)));
      } catch (error) {
        if (call && this.#open.get(request.id)?.call === call) call.fail(error);
        else messages.warn(error);
        this.#send(messages.denial(request));
      } finally {
        if (this.#replies.get(request.id) === replied) this.#replies.delete(request.id);
      }
    };
    const replied = (this.#replies.get(request.id) ?? Promise.resolve()).then(answer);
    this.#replies.set(request.id, replied);
  }
}

function deferred<T>(): { promise: Promise<T>; resolve(value: T): void; reject(error: unknown): void } {
  let resolve!: (value: T) => void;
  let reject!: (error: unknown) => void;
  const promise = new Promise<T>((...settlers) => {
    [resolve, reject] = settlers;
  });
  return { promise, resolve, reject };
}
