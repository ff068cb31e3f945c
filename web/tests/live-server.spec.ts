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

test("a booking that has ended stays on the timeline", async ({ live, server }) => {
  server.rota(["book", "paper", "--gpus", "1", "--at", "now", "--for", "2s"]);
  await expect.poll(() => JSON.parse(server.rota(["bookings", "--json"]))).toEqual([]);
  await live.open(server.url);
  await expect(live.region("Summary")).not.toContainText("booked");
  await expect(async () => {
    await live.button("Zoom in").click();
    expect(Object.keys(await live.labels()).join()).toContain("paper");
  }).toPass({ intervals: [100] });
});

test("a job far down the queue is found by name, id and person, and explains itself", async ({
  live,
  page,
  server,
}) => {
  const submit = (...options) => server.rota(["submit", "-G", "2", "-t", "1h", ...options]).trim();
  server.rota(["run", "-J", "thesis-draft", "--", "true"]);
  submit("-J", "first", "--", "sleep", "600");
  const sweep = submit("-J", "sweep", "--array", "1-300", "--", "true");
  for (let nth = 0; nth < 205; nth++) submit("-J", `filler${nth}`, "--", "true");
  const name = "<b>Thesis/50%?#";
  const id = submit("-J", name, "--", "true");
  await live.open(server.url);
  await expect(live.region("Queue")).toContainText("And 7 more.");
  await expect(live.region("Queue")).not.toContainText(name);

  for (const words of [id, `#${id}`, "/50%?#", "THESIS"]) {
    await live.search().fill(words);
    await expect(live.region("Queue").locator("[aria-busy=false]")).toBeVisible();
    await expect(live.queue().locator("td:nth-child(5)")).toHaveText(["506"]);
  }
  await expect(live.rows("Ended in the past day")).toHaveText([/thesis-draft #1.*completed/]);
  await page.reload();
  await live.button(`${name} #${id}`).click();
  await expect(live.queue().nth(1)).toContainText(/It needs 2 GPUs.*In its way: job 2 /);

  await live.search().fill(`${sweep}_250`);
  await expect(live.queue().locator("td:nth-child(5)")).toHaveText(["250"]);
  await live.search().fill("nothing-like-it");
  await expect(live.region("Queue")).toContainText("No job matches");

  const { user } = JSON.parse(server.rota(["show", id, "--json"]));
  await live.region("People").getByRole("button", { name: user }).click();
  await expect(page.getByLabel("Person")).toHaveValue(user);
  await expect(live.rows("Running")).toHaveText([/first #2/]);
  await page.goto(`${server.url}?user=nobody-here`);
  await expect(live.region("Queue")).toContainText("No job matches");
});

test.describe("with a broken driver", () => {
  test.use({ lab: { rules: "", cards: "18\n" } });

  test("the page gives the node's note, as `rota nodes` does", async ({ live, server }) => {
    const note = () => JSON.parse(server.rota(["nodes", "--json"]))[0]?.note;
    await expect.poll(note).toMatch(/driver/);
    await live.open(server.url);
    await expect(live.region("Notices")).toContainText(`ws1: ${note()}`);
    await expect(live.region("Summary")).toContainText("1 node with a warning");
  });
});
