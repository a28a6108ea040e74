import { Events } from "./events.ts";
import { Failure } from "./failure.ts";
import { launch, type Launched, type Target } from "./machine.ts";
import type { Command, Input, Size } from "./protocol.ts";
import { Stdin, stdinClosed } from "./stdin.ts";
import { ignore, within } from "./within.ts";

const startMs = 45_000;
/** How long a killed command's last output may take. */
const drainMs = 10_000;

/** What an Execution needs of its sandbox. */
export interface Owner {
  container: Container;
  /** Resolves once the command's id is stored, so that not even a restart lets it run twice. */
  recorded: Promise<void>;
  /** Resolves once the target is dead, if need be with the whole sandbox. */
  kill(target: Target): Promise<void>;
  destroy(why: string): Promise<void>;
  /** Says why the sandbox has ended, if it has. */
  gone(): Failure | undefined;
  started(target: Target): void;
  /** The client is still reading. */
  active(): void;
  finished(): void;
}

type Running = Launched & { target: Target; stdin: Stdin };

/** One command, from its start to its last event. */
export class Execution {
  readonly #owner: Owner;
  readonly #command: Command;
  readonly #running: Promise<Running>;
  #stop: { why: "timed_out" | "canceled" | "lost"; done: Promise<void> } | undefined;
  #drain: number | null = null;
  #over = false;

  constructor(owner: Owner, command: Command) {
    this.#owner = owner;
    this.#command = command;
    this.#running = this.#start();
  }

  /** Returns the event stream once the command has started. Call it once. */
  async respond(hangUp: AbortSignal): Promise<Response> {
    const hungUp = () => void this.cancel().catch(ignore);
    hangUp.addEventListener("abort", hungUp);
    try {
      const running = await this.#running;
      const events = new Events({ hungUp, delivered: this.#owner.active.bind(this.#owner) });
      void this.#stream(running, events);
      return events.response;
    } catch (thrown) {
      this.#owner.finished();
      throw this.#owner.gone() ?? thrown;
    }
  }

  async write(input: Input): Promise<void> {
    const running = await this.#running.catch(ignore);
    if (!running) throw stdinClosed();
    await running.stdin.write(input);
  }

  async resize({ rows, cols }: Size): Promise<void> {
    if (!this.#command.terminal) throw new Failure("conflict", "the command has no terminal");
    (await this.#running).process.resize(cols, rows);
  }

  /** Resolves once the command is dead, whether or not its output is being read. */
  cancel(): Promise<void> {
    return this.#kill("canceled");
  }

  async #start(): Promise<Running> {
    const starting = (async () => {
      await this.#owner.recorded;
      const launched = await launch(this.#owner.container, this.#command);
      return { launched, line: await launched.header };
    })();
    try {
      await within(startMs, "starting a command", starting.catch(ignore));
    } catch (late) {
      // It could still start later, with nobody to watch it.
      await this.#owner.destroy(Failure.from(late, "internal").message);
      throw late;
    }
    const { line, launched } = await starting;
    if (!/^\d{1,9}$/.test(line) || Number(line) < 2) {
      launched.close();
      throw new Failure("internal", `the command did not start: ${line || "the sandbox may be out of memory or processes"}`);
    }
    const target = { pid: Number(line), script: this.#command.kill };
    this.#owner.started(target);
    return { ...launched, target, stdin: new Stdin(launched.process) };
  }

  async #stream(running: Running, events: Events): Promise<void> {
    const { timeoutMs } = this.#command;
    const timer = timeoutMs ? setTimeout(() => void this.#kill("timed_out").catch(ignore), timeoutMs) : null;
    let ending: Parameters<Events["end"]>;
    try {
      await events.start();
      ending = ["exit", await this.#outcome(await running.copy(events.output.bind(events)))];
    } catch (thrown) {
      ending = ["error", Failure.from(thrown, "internal")];
    }
    this.#over = true;
    clearTimeout(timer);
    clearTimeout(this.#drain);
    running.stdin.close();
    running.close();
    this.#owner.finished();
    await events.end(...ending);
  }

  async #outcome(code: number | undefined): Promise<object> {
    if (!this.#stop && code !== undefined) {
      // Destroying a container kills the command too, which is no exit of its own.
      const gone = this.#owner.gone();
      if (gone) throw gone;
      return { exit_code: code };
    }
    await this.#kill("lost");
    if (this.#stop && this.#stop.why !== "lost") return { exit_code: -1, [this.#stop.why]: true };
    throw this.#owner.gone() ?? new Failure("internal", "lost track of the command, as the shell around it died; it was killed");
  }

  async #kill(why: "timed_out" | "canceled" | "lost"): Promise<void> {
    if (this.#over) return;
    this.#stop ??= { why, done: this.#killOnceStarted() };
    await this.#stop.done;
  }

  async #killOnceStarted(): Promise<void> {
    const running = await this.#running.catch(ignore);
    if (!running) return;
    try {
      await this.#owner.kill(running.target);
    } finally {
      this.#drain = setTimeout(() => {
        running.close();
      }, drainMs);
    }
  }
}
