/** The thread that talks to toolgate for a blocking session, whose own thread cannot run its event loop. */

import { type MessagePort, workerData } from "node:worker_threads";
import { connect, type Launch } from "./process.js";

/** How many messages may wait for the session. Then toolgate waits, and so does its command. */
const BACKLOG = 256;

export interface WorkerData {
  launch: Launch;
  /** Carries messages out, and lines in; `null` closes the session. */
  port: MessagePort;
  /** One counter: the messages that have been posted and not yet taken. */
  waiting: Int32Array;
}

const { launch, port, waiting } = workerData as WorkerData;

const post = (message: object): void => {
  while (Atomics.load(waiting, 0) >= BACKLOG) Atomics.wait(waiting, 0, BACKLOG);
  port.postMessage(message);
  Atomics.add(waiting, 0, 1);
  Atomics.notify(waiting, 0);
};

// The session would otherwise wait for ever.
process.on("uncaughtException", (error) => post({ type: "ended", message: String(error) }));
post({ type: "started" });
const connection = connect(launch, post);
port.on("message", (line: string | null) => (line === null ? connection.close() : connection.send(line)));
