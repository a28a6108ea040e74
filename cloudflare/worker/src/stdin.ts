import { Failure } from "./failure.ts";
import type { Input } from "./protocol.ts";
import { ignore, within } from "./within.ts";

export function stdinClosed(): Failure {
  return new Failure("stdin_closed", "the command takes no more input");
}

/** A command's input, which arrives in pieces that are each written once. */
export class Stdin {
  readonly #process: ExecProcess;
  readonly #writer: WritableStreamDefaultWriter<Uint8Array> | undefined;
  #closed = false;
  #last: { offset: number; end: number; eof: boolean; written: Promise<void> } | undefined;
  /** Ends the write in progress, which would block if the command never read it. */
  #interrupt: ((reason: Failure) => void) | undefined;

  constructor(process: ExecProcess) {
    this.#process = process;
    this.#writer = process.stdin?.getWriter();
  }

  /** Resolves once the piece is written. A repeat of the last piece writes nothing. */
  async write({ offset, data, eof }: Input): Promise<void> {
    const last = this.#last;
    const end = offset + data.length;
    if (last?.offset === offset && last.end === end && last.eof === eof) return last.written;
    if (!this.#writer || this.#closed || last?.eof) throw stdinClosed();
    if (this.#interrupt) throw new Failure("conflict", "the piece before this one is still being written");
    if (offset !== (last?.end ?? 0)) throw new Failure("conflict", `the next piece starts at offset ${last?.end ?? 0}`);

    const { promise: written, resolve, reject } = Promise.withResolvers<undefined>();
    this.#last = { offset, end, eof, written };
    this.#interrupt = reject;
    this.#deliver(this.#writer, data, eof)
      .finally(() => (this.#interrupt = undefined))
      .then(resolve, reject);
    return written;
  }

  close(): void {
    this.#closed = true;
    this.#interrupt?.(stdinClosed());
    this.#writer?.close().catch(ignore);
  }

  async #deliver(writer: WritableStreamDefaultWriter<Uint8Array>, data: Uint8Array, eof: boolean): Promise<undefined> {
    try {
      if (data.length > 0) await writer.write(data);
      if (eof) await writer.close();
    } catch (thrown) {
      // The shell around the command holds stdin open, so only its exit is a harmless cause.
      const code = await within(5000, "the exit", this.#process.exitCode).catch(ignore);
      throw code === undefined ? Failure.from(thrown, "internal") : stdinClosed();
    }
  }
}
