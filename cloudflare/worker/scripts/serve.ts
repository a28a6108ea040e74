// Usage: node scripts/serve.ts BUNDLE STATE_DIR
//
// Serves a bundle from `wrangler deploy --dry-run` in workerd, with containers
// from a Docker engine, until stdin closes. It prints the URL on a line.
// `wrangler dev` cannot do this without a registry: it always pulls its sidecar.
//
// The environment gives DOCKER_HOST, SANDBOX_IMAGE, SIDECAR_IMAGE and AUTH_TOKEN.
// It may give a WORKER_NAME, which workerd puts in the names of the containers.
import { once } from "node:events";
import { dirname, join } from "node:path";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";
import { unstable_readConfig } from "wrangler";

/** The part of wrangler.jsonc that is used here. */
interface Config {
  compatibility_date: string;
  compatibility_flags: string[];
  durable_objects: { bindings: { name: string; class_name: string }[] };
}

function required(name: string, value: string | undefined): string {
  if (!value) throw new Error(`${name} is missing`);
  return value;
}

const bundle = required("BUNDLE", process.argv[2]);
const state = required("STATE_DIR", process.argv[3]);
const { AUTH_TOKEN, DOCKER_HOST, SANDBOX_IMAGE, SIDECAR_IMAGE, WORKER_NAME } = process.env;
const config = unstable_readConfig({ config: join(import.meta.dirname, "../wrangler.jsonc") }) as Config;
const container = { images: [{ name: "sandbox", image: required("SANDBOX_IMAGE", SANDBOX_IMAGE) }] };

const server = new Miniflare(
  convertV4MiniflareOptions({
    name: WORKER_NAME ?? "",
    host: "127.0.0.1",
    port: 0,
    cf: false,
    handleStructuredLogs: ({ message }) => {
      console.error(message);
    },
    telemetry: { enabled: false },
    resourcePersistencePath: state,
    modules: true,
    modulesRoot: dirname(bundle),
    scriptPath: bundle,
    compatibilityDate: config.compatibility_date,
    compatibilityFlags: config.compatibility_flags,
    bindings: AUTH_TOKEN ? { AUTH_TOKEN } : {},
    containerEngine: {
      localDocker: {
        socketPath: required("DOCKER_HOST", DOCKER_HOST),
        containerEgressInterceptorImage: required("SIDECAR_IMAGE", SIDECAR_IMAGE),
      },
    },
    durableObjects: Object.fromEntries(
      config.durable_objects.bindings.map(({ name, class_name }) => [name, { className: class_name, useSQLite: true, container }]),
    ),
  }),
);
try {
  console.log((await server.ready).origin);
  await once(process.stdin.resume(), "end");
} finally {
  await server.dispose();
}
