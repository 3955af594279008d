/** A session whose calls block. */

import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from "node:worker_threads";
import { SessionEndedError, ToolgateError } from "./errors.js";
import * as messages from "./messages.js";
import { launchOf } from "./process.js";
import type * as api from "./types.js";
import type { WorkerData } from "./worker.js";

const WORKER_TIMEOUT_MS = 60_000;

/**
 * One session of `toolgate exec`, with one call at a time. Its callbacks run only inside its methods,
 * so a background job's news and requests wait for the next call.
 */
export class ToolgateSync implements Disposable {
  readonly #options: api.SyncOptions;
  readonly #port: MessagePort;
  readonly #waiting = new Int32Array(new SharedArrayBuffer(4));
  readonly #hello: api.Hello;
  #call?: messages.Call;
  #end?: string;

  constructor(options: api.SyncOptions = {}) {
    const { port1, port2 } = new MessageChannel();
    this.#options = options;
    this.#port = port1;
    const workerData: WorkerData = { launch: launchOf(options), port: port2, waiting: this.#waiting };
    const script = new URL("./worker.js", import.meta.url);
    new Worker(script, { workerData, transferList: [port2], execArgv: [] }).unref();
    if (Atomics.wait(this.#waiting, 0, 0, WORKER_TIMEOUT_MS) === "timed-out") {
      throw new SessionEndedError(`the worker ${script} did not start`);
    }
    let message = this.#next();
    while (message.type !== "hello") message = this.#next();
    this.#hello = message;
  }

  /** Describes the session. */
  hello(): api.Hello {
    return this.#hello;
  }

  /** The tools, for a model. */
  tools(): api.Definition[] {
    return this.#exchange({ type: "list_tools", id: messages.nextId() }, {});
  }

  /** Makes a model's tool call. If a callback throws, the call is cancelled and fails with that error. */
  call(name: string, input: unknown, options: api.CallOptions = {}): api.ToolResult {
    return this.#exchange(messages.toolUse(name, input, options), options);
  }

  /** Runs a line of bash, and returns all of its output as bytes. It is judged as a `Bash` call is. */
  run(command: string, options: api.RunOptions = {}): api.Completed {
    return this.#exchange(messages.run(command, options), options);
  }

  /** Ends the call with this id, from one of its callbacks. Its result has the output so far. */
  cancel(id: string): void {
    this.#send({ type: "cancel", id });
  }

  /** Ends every job, and waits until the log says so. */
  close(): void {
    this.#port.postMessage(null);
    while (this.#end === undefined) this.#take();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #send(message: messages.Request): void {
    this.#port.postMessage(JSON.stringify(message));
  }

  #exchange<T>(request: messages.Request, { signal, onOutput }: api.CallOptions): T {
    signal?.throwIfAborted();
    if (this.#call) throw new ToolgateError("a callback of a blocking session cannot make a call");
    this.#send(request);
    const call = new messages.Call(request, () => this.cancel(request.id), this.#options.maxOutput);
    this.#call = call;
    try {
      for (;;) {
        const message = this.#next();
        if (message.type === "tool_result" || message.type === "tools" || message.type === "error") {
          return call.conclude(message) as T;
        }
        try {
          this.#handle(message, call, onOutput);
          signal?.throwIfAborted();
        } catch (error) {
          call.fail(error);
        }
      }
    } finally {
      this.#call = undefined;
    }
  }

  #handle(message: messages.Message, call: messages.Call, onOutput: api.CallOptions["onOutput"]): void {
    if (message.type === "output" || message.type === "rerun") {
      const output = call.hold(message);
      if (!output) return;
      onOutput?.(output);
      call.release(output);
    } else if (message.type === "approval_request" || message.type === "question") {
      const isOwn = message.id === call.request.id;
      try {
        if (isOwn && call.failure) this.#send(messages.denial(message));
        else this.#send(messages.reply(message, messages.ask(this.#options, message)));
      } catch (error) {
        if (isOwn) call.fail(error);
        else messages.warn(error);
        this.#send(messages.denial(message));
      }
    }
  }

  #next(): messages.Message {
    const message = this.#end === undefined ? this.#take() : undefined;
    if (!message || message.type === "ended") throw new SessionEndedError(this.#end);
    return message;
  }

  /** Waits for a message, and deals with it if it belongs to no call. */
  #take(): messages.Message {
    while (Atomics.load(this.#waiting, 0) === 0) Atomics.wait(this.#waiting, 0, 0);
    const message: messages.Message = receiveMessageOnPort(this.#port)?.message;
    Atomics.sub(this.#waiting, 0, 1);
    Atomics.notify(this.#waiting, 0);
    try {
      if (message.type === "notification") this.#options.onNotification?.(message);
    } catch (error) {
      messages.warn(error);
    }
    if (message.type === "warning") messages.warn(message.message);
    if (message.type === "ended") {
      this.#end = message.message;
      this.#port.close();
    }
    return message;
  }
}
