/** A request that got no decision. A denial is not an error: it is an action. */
export class CheckreinError extends Error {
  override name = "CheckreinError";
  /** The HTTP status, or 0 if the error does not come from an answer. */
  readonly status: number;
  /** The gateway's problem code, or `connection`, `bad_response`, `not_registered` or `too_many_rounds`. */
  readonly code: string;

  constructor(status: number, code: string, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.status = status;
    this.code = code;
  }
}

/** Throw this from a guarded function that has done nothing. The model reads the message. */
export class Refused extends Error {
  override name = "Refused";
}
