// Builds the site with relative addresses, so that it works under any path of a static host.
import { readFileSync } from "node:fs";
import { parse } from "node:path";
import { compress } from "lzma1";
import { defineConfig, type Plugin } from "vite";

/**
 * Importing `FILE?lzma` gives the address of a compressed copy. Rust's generic code repeats itself
 * further apart than gzip looks back, so LZMA makes a module over a quarter smaller than gzip does.
 */
const lzma: Plugin = {
  name: "lzma",
  enforce: "pre",
  load(id) {
    const [path, query] = id.split("?");
    if (query !== "lzma") return;
    const source = compress(readFileSync(path), 7);
    // Some hosts refuse a file whose extension they do not know.
    const file = this.emitFile({ type: "asset", name: `${parse(path).name}.lzma.bin`, source });
    return `export default import.meta.ROLLUP_FILE_URL_${file};`;
  },
  // Vite also copies the plain module, for a default in its bindings that the page never uses.
  generateBundle(_, bundle) {
    for (const name of Object.keys(bundle)) {
      if (/rota_web_bg-.*\.wasm$/.test(name)) delete bundle[name];
    }
  },
};

export default defineConfig({
  base: "./",
  plugins: [lzma],
  worker: { format: "es" },
  build: {
    target: "es2022",
    assetsInlineLimit: 0,
    modulePreload: { polyfill: false },
    rolldownOptions: { input: ["index.html", "live.html"], checks: { bundlerTimings: false } },
  },
});
