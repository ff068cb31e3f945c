// A static host for dist/, on loopback and under a sub-path, as a university's server would be.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { extname, join } from "node:path";

const DIST = join(import.meta.dirname, "../../dist");
const BASE = "/courses/hpc/rota/";
const TYPES = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
  ".bin": "application/octet-stream",
};

export default async function host() {
  if (!existsSync(DIST)) throw new Error("Build the site first, with `npm run build`.");
  const server = createServer(async (request, response) => {
    const { pathname } = new URL(request.url, "http://127.0.0.1");
    const name = pathname.slice(BASE.length) || "index.html";
    const body = pathname.startsWith(BASE) && (await readFile(join(DIST, name)).catch(() => null));
    if (body) response.writeHead(200, { "content-type": TYPES[extname(name)] }).end(body);
    else response.writeHead(404).end();
  });
  await new Promise<void>((listening) => server.listen(0, "127.0.0.1", listening));
  process.env.PLAYGROUND_URL = `http://127.0.0.1:${(server.address() as AddressInfo).port}${BASE}`;
  return () => server.close().closeAllConnections();
}
