// Reports the size of the first load, and the time to run 10,000 jobs again and draw them.
import { gzipSync } from "node:zlib";
import { expect, test } from "../tests/support/playground";

const JOBS = 10_000;
const ROUNDS = 3;

const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** Runs in the page: from a control's change to the chart's next painting. */
function timeChange(control: HTMLSelectElement, value: string) {
  return new Promise<{ total: number; module: number }>((resolve) => {
    performance.clearMeasures();
    const began = performance.now();
    addEventListener("painted", function painted() {
      const [run] = performance.getEntriesByName("rota:module");
      if (!run) return;
      removeEventListener("painted", painted);
      // The frame reaches the screen before the next task.
      setTimeout(() => resolve({ total: performance.now() - began, module: run.duration }));
    });
    control.value = value;
    control.dispatchEvent(new Event("change"));
  });
}

test("first load", async ({ app, context }) => {
  const addresses = new Set<string>();
  context.on("request", (request) => addresses.add(request.url()));
  await app.visit();
  await expect(app.list("Running")).toContainText("train");
  let total = 0;
  for (const address of addresses) {
    const bytes = gzipSync(await (await context.request.get(address)).body()).length;
    console.log(`${(bytes / 1000).toFixed(1).padStart(8)} kB  ${address.split("/").at(-1) || "/"}`);
    total += bytes;
  }
  console.log(`First load: ${Math.round(total / 1000)} kB with gzip (goal: under 1,000 kB)`);
});

test("re-run and redraw", async ({ app, page }) => {
  await app.visit();
  await app.generate(JOBS);
  await expect(app.metric("jobs")).toHaveText(JOBS.toLocaleString("en"));
  const control = page.getByRole("combobox", { name: "Order" });
  const orders = await control.locator("option").allTextContents();
  const times = new Map(orders.map((order) => [order, []]));
  for (let round = 0; round < ROUNDS; round++) {
    for (const order of orders) {
      await app.idle();
      times.get(order).push(await control.evaluate(timeChange, order));
    }
  }
  console.log(`Re-run and redraw of ${JOBS} jobs, median of ${ROUNDS} (goal: under 1,000 ms)`);
  for (const [order, rounds] of times) {
    const of = (part: string) => Math.round(median(rounds.map((round) => round[part])));
    console.log(`  ${order}: ${of("total")} ms, of which ${of("module")} ms in the module`);
  }
});
