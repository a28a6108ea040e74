const statuses = {
  invalid_request: 400,
  unauthorized: 401,
  not_found: 404,
  conflict: 409,
  stdin_closed: 409,
  sandbox_gone: 410,
  too_large: 413,
  internal: 500,
  start_failed: 502,
  no_capacity: 503,
  not_configured: 503,
  unavailable: 503,
} as const;

/** An error as the protocol reports it, in a reply or in an event. */
export class Failure extends Error {
  readonly code: keyof typeof statuses;

  constructor(code: keyof typeof statuses, message: string) {
    super(message);
    this.code = code;
  }

  /** Returns `thrown` if it is a Failure, and otherwise gives it `code`. */
  static from(thrown: unknown, code: keyof typeof statuses): Failure {
    if (thrown instanceof Failure) return thrown;
    return new Failure(code, thrown instanceof Error ? thrown.message : String(thrown));
  }

  toJSON(): { code: string; error: string } {
    return { code: this.code, error: this.message };
  }

  toResponse(): Response {
    const headers = this.code === "unauthorized" ? { "WWW-Authenticate": "Bearer" } : {};
    return Response.json(this, { status: statuses[this.code], headers });
  }
}
