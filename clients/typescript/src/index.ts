/** A client of `toolgate exec`, which decides, confines and logs an agent's tool calls. */

export { Toolgate } from "./async.js";
export { OutputLimitError, SessionEndedError, ToolgateError } from "./errors.js";
export { ToolgateSync } from "./sync.js";
export type * from "./types.js";
