/** A call got no result. */
export class ToolgateError extends Error {
  override name = "ToolgateError";
}

/** toolgate did not start, has died or was closed. Its commands have ended with it. */
export class SessionEndedError extends ToolgateError {
  override name = "SessionEndedError";
}

/** A call was cancelled because too much of its output was waiting in memory. */
export class OutputLimitError extends ToolgateError {
  override name = "OutputLimitError";

  constructor(readonly limit: number) {
    super(`The command was ended, because its output passed the limit of ${limit} bytes.`);
  }
}
