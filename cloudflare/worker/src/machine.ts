// What the Worker runs inside a container, all of it through /bin/sh.
import { Failure } from "./failure.ts";
import type { Command, Settings } from "./protocol.ts";
import { Output } from "./output.ts";
import { ignore, within } from "./within.ts";

const managedImage = "cloudflare/debian-trixie";
const workspace = "/workspace";
const environment = { HOME: "/tmp/home", TMPDIR: "/tmp" };

/** The first process. Its wait reaps the orphans that commands leave. */
const init = "while :; do sleep 3600 & wait; done";

const prepare = `
for tool in cat setsid sleep; do
  command -v $tool >/dev/null || { echo "the image has no $tool"; exit 1; }
done
mkdir -p ${workspace} ${environment.HOME}`;

/**
 * Runs argv in a session of its own. Each stream starts with its process id and
 * ends with the mark that Output looks for: a background process can keep the
 * streams open, so their end does not say when argv exited.
 *
 * Once the Worker has stopped reading, the second cat discards what such a
 * process writes, which would otherwise kill it.
 */
const supervise = String.raw`
carry() { cat; cat >/dev/null; }
run() {
  (shift; exec setsid /bin/sh -c 'echo $$; echo $$ >&2; exec "$@"' sh "$@" 2>&1 >&5 5>&- 6>&-)
  set -- "$1" $?
  printf '\377%s%03d' "$@"
  printf '\377%s%03d' "$@" >&5
}
exec 6>&2 2>/dev/null
cd ${workspace}
{ run "$@" | carry >&6 5>&-; } 5>&1 >/dev/null | carry`;

/** How Cloudflare words a start that it has no room for. */
const noCapacity = /no container instance|too many containers/i;

/** Starts the container and returns once it can run commands. */
export async function boot(container: Container, settings: Settings): Promise<void> {
  const image = container.images.sandbox ?? managedImage;
  let stopped: Promise<void> = Promise.resolve();
  try {
    if (!container.running) {
      container.start({
        image,
        entrypoint: ["/bin/sh", "-c", init],
        enableInternet: settings.internet,
        instance: settings.instance,
      });
    }
    stopped = container.monitor();
    stopped.catch(ignore);
    await container.setInactivityTimeout(settings.idleMs);
    await within(300_000, "starting the container", runScript(container, prepare));
  } catch (thrown) {
    // Other calls only say that the container is not running; monitor says why.
    const reported = stopped.then(ignore, (reason: unknown) => reason);
    const cause = (await within(1000, "monitor", reported).catch(ignore)) ?? thrown;
    const { message } = Failure.from(cause, "start_failed");
    if (noCapacity.test(message)) throw new Failure("no_capacity", message);
    throw new Failure("start_failed", `${message} (image ${image}, instance ${settings.instance})`);
  }
}

export interface Launched {
  process: ExecProcess;
  stdout: Output;
  stderr: Output;
}

export async function launch(container: Container, command: Command): Promise<Launched> {
  const mark = crypto.randomUUID();
  const process = await container.exec(["/bin/sh", "-c", supervise, "sh", mark, ...command.argv], {
    env: { ...environment, ...command.env },
    ...(command.stdin && { stdin: "pipe" }),
  });
  process.exitCode.catch(ignore);
  return { process, stdout: new Output(process.stdout, mark), stderr: new Output(process.stderr, mark) };
}

/** All that is needed to kill a command, also after the object has restarted. */
export interface Target {
  pid?: number;
  script: string;
}

/** Runs the client's kill script, and then kills the command's process group. */
export async function kill(container: Container, { pid, script }: Target): Promise<void> {
  const group = pid === undefined ? "" : `trap 'kill -KILL -${pid} 2>/dev/null' EXIT\n`;
  await within(20_000, "the kill", runScript(container, group + script, String(pid ?? "")));
}

/** Throws, with the start of what the script said, unless it exits 0. */
async function runScript(container: Container, script: string, ...args: string[]): Promise<void> {
  const process = await container.exec(["/bin/sh", "-c", script, "sh", ...args], { stderr: "combined" });
  const [code, said] = await Promise.all([process.exitCode, excerpt(process.stdout)]);
  if (code !== 0) throw new Error(`exit code ${code}: ${said}`);
}

async function excerpt(stream: ReadableStream<Uint8Array> | null): Promise<string> {
  let text = "";
  for await (const chunk of stream ?? []) {
    text += new TextDecoder().decode(chunk.subarray(0, Math.max(0, 500 - text.length)));
  }
  return text.trim();
}
