// The site as `rota play` serves it from the binary.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { test as base, expect } from "./support/playground";
import { ROTA } from "./support/rota";

const test = base.extend({
  site: async ({ browserName: _ }, use) => {
    const server = spawn(ROTA, ["play", "--listen", "127.0.0.1:0"], {
      stdio: ["ignore", "pipe", "inherit"],
    });
    try {
      for await (const line of createInterface(server.stdout)) {
        const address = line.match(/http:\/\/\S+/)?.[0];
        if (address) return await use(address);
      }
      throw new Error("rota play printed no address");
    } finally {
      server.kill();
    }
  },
});

test("rota play serves a page that runs and edits a scenario", async ({ app, site }) => {
  await app.visit(site);
  await expect(app.list("Running")).toContainText("train");
  await app.type('title = "Typed"\n[nodes.ws1]\ncpus = 4\n[[jobs]]\nruns = "5m"\n');
  await expect(app.metric("makespan")).toHaveText("5m");
});
