// Prints what the WASM module makes of the scenario in the first argument.
import { readFileSync } from "node:fs";
import { simulate } from "./modules.mjs";

try {
  process.stdout.write(simulate(readFileSync(process.argv[2], "utf8")));
} catch (error) {
  process.stderr.write(error.message);
  process.exitCode = 1;
}
