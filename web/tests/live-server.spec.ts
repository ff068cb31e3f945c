// The live page as the rota binary serves it.
import { expect } from "./support/live";
import { test } from "./support/server";

test("real jobs show on the page, without their commands or environments @firefox", async ({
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

test("a booking shows on the page and in the calendar that it links", async ({
  live,
  request,
  server,
}) => {
  const calendar = async (address) => (await request.get(new URL(address, server.url).href)).text();
  server.rota(["book", "paper", "--gpus", "1", "--at", "now+2h", "--for", "3h"]);
  await live.open(server.url);
  await expect(live.card("ws1:0")).toContainText(/Booked from.*paper/);
  await expect.poll(async () => Object.keys(await live.labels()).join()).toContain("paper, booked");
  const link = live.region("Bookings").getByRole("link", { name: "Calendar feed" });
  const address = await link.getAttribute("href");
  expect(await calendar(address)).toMatch(/\r\nSUMMARY:paper: 1 GPU for .*\r\nLOCATION:ws1:0\r\n/);

  server.rota(["unbook", "paper"]);
  await expect(live.region("Bookings")).toBeHidden();
  await expect.poll(() => calendar(address)).not.toContain("VEVENT");
});
