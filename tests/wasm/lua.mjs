// Prints the WASM interpreter's answer to each line of the file in the first argument.
import { readFileSync } from "node:fs";
import { run_lua } from "./modules.mjs";

for (const request of readFileSync(process.argv[2], "utf8").split("\n")) console.log(run_lua(request));
