// The rota binary and the repository's scenarios, which the page is held against.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join, resolve } from "node:path";

export const WEB = join(import.meta.dirname, "../..");
export const ROTA = resolve(WEB, process.env.ROTA_BIN ?? "../target/debug/rota");

export function scenariosIn(folder: string) {
  const names = readdirSync(join(WEB, folder)).filter((name) => name.endsWith(".toml"));
  if (names.length === 0) throw new Error(`${folder} holds no scenario`);
  return names.map((file) => ({
    name: file.replace(/^\d+-|\.toml$/g, ""),
    path: join(WEB, folder, file),
  }));
}

/** What `rota sim --json` prints. It prints it even if an `expect` is unmet. */
export function simulate(path: string): string {
  const { stdout, stderr, error } = spawnSync(ROTA, ["sim", path, "--json"], {
    encoding: "utf8",
    maxBuffer: Infinity,
  });
  if (!stdout) throw error ?? new Error(stderr);
  return stdout;
}
