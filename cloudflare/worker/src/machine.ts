// What the Worker runs inside a container, all of it through /bin/sh.
import { Failure } from "./failure.ts";
import type { Command, Settings } from "./protocol.ts";
import { Output } from "./output.ts";
import { launchOnTerminal } from "./terminal.ts";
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
 * argv can read the mark from its parent's arguments. So a success also has the
 * proof, which arrives on descriptor 7 and is printed only after exit code 0.
 *
 * Once the Worker has stopped reading, the second cat discards what such a
 * process writes, which would otherwise kill it.
 */
const supervise = String.raw`
carry() { cat; cat >/dev/null; }
run() {
  (shift; exec setsid /bin/sh -c 'echo $$; echo $$ >&2; exec "$@"' sh "$@" 2>&1 >&5 5>&- 6>&-)
  set -- "$1" $?
  [ "$2" = 0 ] || proof=$1
  printf '\377%s%03d%s' "$@" "$proof"
  printf '\377%s%03d%s' "$@" "$proof" >&5
}
unset proof
read -r proof <&7 || exit
exec 6>&2 2>/dev/null 7<&-
cd ${workspace}
{ run "$@" | carry >&6 5>&-; } 5>&1 >/dev/null | carry`;

/**
 * Executes a shell with the proof moved from its environment, which /proc shows, to
 * descriptor 7. Sending the proof on stdin would delay every command by a round trip.
 */
const concealProof = `
{ unset _SANDBOX_PROOF; exec /bin/sh "$@"; } 7<<END
$_SANDBOX_PROOF
END`;

/** How Cloudflare words a start that it has no room for. */
const noCapacity = /no container instance|too many containers/i;

/** Starts the container and returns once it can run commands. `connect` sets up its allow list. */
export async function boot(container: Container, settings: Settings, connect: () => Promise<void>): Promise<void> {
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
    await connect();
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

export type Send = (stream: "stdout" | "stderr", chunk: Uint8Array) => Promise<void>;

export interface Launched {
  process: ExecProcess;
  /** The command's process id, or what came in its place. */
  header: Promise<string>;
  /** Sends the output, and returns the exit code or undefined if that was lost. */
  copy(send: Send): Promise<number | undefined>;
  /** Stops reading, which also ends a copy in progress. */
  close(): void;
}

export async function launch(container: Container, command: Command): Promise<Launched> {
  const env = { ...environment, ...command.env };
  if (command.terminal) return launchOnTerminal(container, command, env, workspace);

  const [mark, proof] = [crypto.randomUUID(), crypto.randomUUID()];
  const process = await container.exec(["/bin/sh", "-c", concealProof, "sh", "-c", supervise, "sh", mark, ...command.argv], {
    env: { ...env, _SANDBOX_PROOF: proof },
    ...(command.stdin && { stdin: "pipe" }),
  });
  process.exitCode.catch(ignore);
  const stdout = new Output(process.stdout, mark, proof);
  const stderr = new Output(process.stderr, mark, proof);
  return {
    process,
    // The streams may share a connection, where an unread one holds up the other.
    header: Promise.race([stdout.header, stderr.header]).then(async (first) => first || (await stderr.header) || stdout.header),
    async copy(send) {
      const [code, again] = await Promise.all([
        stdout.copy(command.maxStdout, (chunk) => send("stdout", chunk)),
        stderr.copy(command.maxStderr, (chunk) => send("stderr", chunk)),
      ]);
      return code === again ? code : undefined;
    },
    close() {
      stdout.close();
      stderr.close();
    },
  };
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
