// Prints what the WASM module makes of the scenario in the first argument.
import { readFileSync } from "node:fs";
import { initSync, simulate } from "../../web/pkg/rota_web.js";

initSync({ module: readFileSync(new URL("../../web/pkg/rota_web_bg.wasm", import.meta.url)) });
try {
  process.stdout.write(simulate(readFileSync(process.argv[2], "utf8")));
} catch (error) {
  process.stderr.write(error.message);
  process.exitCode = 1;
}
