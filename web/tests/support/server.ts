// A real server with two simulated cards and a live page, in a folder of its own.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test as base, expect } from "./live";
import { ROTA } from "./rota";

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

const configuration = (address: string) => `cluster.web = "${address}"

[nodes.ws1]
simulated = true
gpus = [{ type = "a", vram = "24G", count = 2 }]
`;

interface Server {
  url: string;
  /** Runs a command against it, with `variables` added to its environment. */
  rota(words: string[], variables?: Record<string, string>): string;
}

export const test = base.extend<{ server: Server }>({
  server: async ({ request }, use) => {
    const home = mkdtempSync(join(tmpdir(), "rota-live-"));
    const address = `127.0.0.1:${await freePort()}`;
    writeFileSync(join(home, "rota.toml"), configuration(address));
    const env = { PATH: process.env.PATH, HOME: home, ROTA_HOME: home };
    const rota = (words, variables = {}) =>
      execFileSync(ROTA, words, { cwd: home, env: { ...env, ...variables }, encoding: "utf8" });
    const child = spawn(ROTA, ["serve", "--name", "ws1"], {
      cwd: home,
      env,
      stdio: ["ignore", "ignore", "inherit"],
    });
    const exited = once(child, "exit");
    const url = `http://${address}/`;
    try {
      await expect(async () => expect(await request.get(url)).toBeOK()).toPass({ timeout: 30_000 });
      await use({ url, rota });
      // Jobs outlive their server.
      const unfinished = () => JSON.parse(rota(["queue", "--json"])).map(({ id }) => String(id));
      for (const id of unfinished().reverse()) rota(["cancel", id]);
      await expect.poll(unfinished).toEqual([]);
    } finally {
      child.kill();
      await exited;
      rmSync(home, { recursive: true, force: true });
    }
  },
});
