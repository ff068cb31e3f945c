// The live page as the rota binary serves it.
import { expect } from "./support/live";
import { test } from "./support/server";

test("real jobs show on the page, without their commands or environments", async ({
  live,
  page,
  request,
  server,
}) => {
  await live.open(server.url);
  await expect(live.region("Summary")).toContainText("2 of 2 GPUs free");

  const submit = (name, gpus) => {
    const command = ["sh", "-c", "sleep 120 # private-argument"];
    server.rota(["submit", "-J", name, "-G", gpus, "-t", "1h", "--", ...command], {
      TOKEN: "private-variable",
    });
  };
  submit("train", "1");
  submit("wide", "2");
  await expect(live.card("ws1:0")).toContainText(/Busy.*train #1/);
  await expect(live.card("ws1:1")).toContainText("Free");
  await expect(live.queue()).toHaveText([/wide #2.*2 GPUs.*\d\d:\d\d, in (1h|59m)/]);
  await live.chart().hover({ position: await live.label("wide") });
  await expect(live.tooltip()).toContainText(/wide #2.*expected/);

  const sent = await (await request.get(`${server.url}live.json`)).text();
  for (const text of [sent, await page.content()]) {
    expect(text).toContain("train");
    expect(text).not.toMatch(/sleep|private-/);
  }

  server.rota(["cancel", "1"]);
  await expect(live.card("ws1:1")).toContainText("wide #2");
  await expect(live.region("Queue")).toContainText("No job is waiting");
});
