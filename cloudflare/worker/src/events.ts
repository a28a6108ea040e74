import { ignore } from "./within.ts";

const heartbeatMs = 1000;
const maxChunk = 64 * 1024;
const encoder = new TextEncoder();

export interface Listener {
  /** The client has taken some bytes, so it is still there. */
  delivered(): void;
  hungUp(): void;
}

/** A reply of server-sent events. A send waits until the client has room. */
export class Events {
  readonly response: Response;
  readonly #writer: WritableStreamDefaultWriter<Uint8Array>;
  readonly #listener: Listener;
  readonly #heartbeat: number;
  #writing = 0;

  constructor(listener: Listener) {
    const { readable, writable } = new IdentityTransformStream();
    this.response = new Response(readable, {
      headers: { "Content-Type": "text/event-stream", "Cache-Control": "no-store, no-transform" },
    });
    this.#writer = writable.getWriter();
    this.#listener = listener;
    this.#heartbeat = setInterval(() => {
      if (this.#writing === 0) void this.#write(":\n\n");
    }, heartbeatMs);
  }

  async start(): Promise<void> {
    await this.#send("start", "{}");
  }

  async output(name: "stdout" | "stderr", data: Uint8Array): Promise<void> {
    for (let at = 0; at < data.length; at += maxChunk) {
      await this.#send(name, data.subarray(at, at + maxChunk).toBase64());
    }
  }

  async end(name: "exit" | "error", data: object): Promise<void> {
    clearInterval(this.#heartbeat);
    await this.#send(name, JSON.stringify(data));
    await this.#writer.close().catch(ignore);
  }

  #send(name: string, data: string): Promise<void> {
    return this.#write(`event: ${name}\ndata: ${data}\n\n`);
  }

  async #write(text: string): Promise<void> {
    this.#writing++;
    try {
      await this.#writer.write(encoder.encode(text));
      this.#listener.delivered();
    } catch {
      this.#listener.hungUp();
    } finally {
      this.#writing--;
    }
  }
}
