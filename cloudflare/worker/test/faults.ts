// The Worker with faults that only Cloudflare itself produces, for the Go tests.
// A request chooses one with the header X-Fault.
import { Sandbox as Real } from "../src/sandbox.ts";

export { default } from "../src/index.ts";

export class Sandbox extends Real {
  #fault: string | null = null;
  #starts = 0;
  #refusal: Error | undefined;

  override fetch(request: Request): Promise<Response> {
    this.#fault = request.headers.get("X-Fault");
    if (this.#fault === "restart") this.ctx.abort("a deployment restarted the object");
    return super.fetch(request);
  }

  protected override get container(): Container {
    const real = super.container;
    const faulty: Partial<Container> = {
      start: (options) => {
        this.#refusal = this.#refuse(options);
        if (!this.#refusal) real.start(options);
      },
      monitor: () => (this.#refusal ? Promise.reject(this.#refusal) : real.monitor()),
    };
    return new Proxy(real, {
      get(_, name: keyof Container): unknown {
        const member: unknown = Reflect.get(name in faulty ? faulty : real, name);
        return typeof member === "function" ? member.bind(real) : member;
      },
    });
  }

  #refuse(options: ContainerStartupOptions | undefined): Error | undefined {
    if (this.#fault === "show-options") return new Error(JSON.stringify(options));
    if (this.#fault === "full-twice" && ++this.#starts <= 2) return new Error("There is no container instance available");
    return undefined;
  }
}
