// A real server with a live page, in a folder of its own.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test as base, expect } from "./live";
import { ROTA, WEB } from "./rota";

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

const TWO_SIMULATED_CARDS = `
[nodes.ws1]
simulated = true
gpus = [{ type = "a", vram = "24G", count = 2 }]
`;

interface Lab {
  rules: string;
  /** What the server's own driver finds, as tests/fixtures/nvml.c reads it. */
  cards?: string;
  /** The other nodes that join. */
  nodes?: string[];
}

/** Builds the stand-in driver and enough CPUs for any test. Returns the variables that load them. */
function standIns(home: string): Record<string, string> {
  const compile = (source: string, library: string) => {
    const fixture = join(WEB, "../tests/fixtures", source);
    execFileSync("cc", ["-shared", "-fPIC", "-o", join(home, library), fixture]);
    return join(home, library);
  };
  symlinkSync(compile("nvml.c", "libnvidia-ml.so.1"), join(home, "libcuda.so.1"));
  return {
    LD_LIBRARY_PATH: home,
    LD_PRELOAD: compile("cpus.c", "cpus.so"),
    FAKE_NVML: join(home, "cards"),
    ROTA_SYSTEM_ROOT: join(home, "system"),
  };
}

export interface Server {
  url: string;
  /** Its folder, in which commands and jobs run. */
  home: string;
  /** Runs a command against it, with `variables` added to its environment. */
  rota(words: string[], variables?: Record<string, string>): string;
}

export const test = base.extend<{ lab: Lab; server: Server }>({
  lab: [{ rules: TWO_SIMULATED_CARDS }, { option: true }],
  server: async ({ lab, request }, use) => {
    const home = mkdtempSync(join(tmpdir(), "rota-live-"));
    const address = `127.0.0.1:${await freePort()}`;
    const listen = lab.nodes ? `cluster.listen = "127.0.0.1:${await freePort()}"\n` : "";
    writeFileSync(join(home, "rota.toml"), `cluster.web = "${address}"\n${listen}${lab.rules}`);
    if (lab.cards) writeFileSync(join(home, "cards"), lab.cards);
    const env = { PATH: process.env.PATH, HOME: home, ROTA_HOME: home, TZ: "UTC", COLUMNS: "400" };
    const rota = (words, variables = {}) =>
      execFileSync(ROTA, words, {
        cwd: home,
        env: { ...env, ...variables },
        encoding: "utf8",
        stdio: "pipe",
      });
    const child = spawn(ROTA, ["serve", "--name", "ws1"], {
      cwd: home,
      env: { ...env, ...(lab.cards ? standIns(home) : {}) },
      stdio: ["ignore", "ignore", "inherit"],
    });
    const running = [{ child, exited: once(child, "exit") }];
    const url = `http://${address}/`;
    try {
      await expect(async () => expect(await request.get(url)).toBeOK()).toPass({ timeout: 30_000 });
      for (const name of lab.nodes ?? []) {
        const child = spawn(ROTA, ["node", "--join", rota(["invite", name]).trim()], {
          env: { ...env, ROTA_HOME: join(home, name) },
          stdio: "ignore",
        });
        running.unshift({ child, exited: once(child, "exit") });
        const isUp = (node) => node.name === name && node.state === "up";
        await expect.poll(() => JSON.parse(rota(["nodes", "--json"])).some(isUp)).toBe(true);
      }
      await use({ url, home, rota });
      // Jobs outlive their server.
      const unfinished = () => JSON.parse(rota(["queue", "--json"])).map(({ id }) => String(id));
      if (unfinished().length > 0) rota(["cancel", ...unfinished().reverse()]);
      await expect.poll(unfinished).toEqual([]);
    } finally {
      for (const { child, exited } of running) {
        child.kill();
        await exited;
      }
      rmSync(home, { recursive: true, force: true });
    }
  },
});
