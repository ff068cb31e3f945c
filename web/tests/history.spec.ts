// Work lasts: across reloads, Back and Forward, lessons, links, other tabs and typos.
import { expect, linkTo, Playground, TWO_JOBS, test } from "./support/playground";

test("a reload keeps the changes, and Reset still takes them back", async ({ app, page }) => {
  await app.open(TWO_JOBS, 600);
  await app.addJob({ user: "bo", name: "third", runs: "15m" });
  await page.reload();
  await expect(app.list("Waiting, in turn")).toContainText("third");
  await expect(app.clock()).toHaveValue("10m");
  await app.button("Reset").click();
  await expect(app.metric("jobs")).toHaveText("2");
});

test("Back and Forward move among the views", async ({ app, page }) => {
  await app.visit();
  await app.button("Lessons").click();
  await page.getByRole("link", { name: "Lesson 1 Head" }).click();
  await expect(app.button("Show what happens")).toBeVisible();
  await page.goBack();
  await expect(app.title()).toHaveText("Lessons");
  await page.goBack();
  await expect(app.button("Timeline")).toHaveAttribute("aria-current", "page");
  await page.goForward();
  await expect(app.title()).toHaveText("Lessons");
});

test("Back to a link keeps what was changed since it was opened", async ({ app, page }) => {
  await app.open(TWO_JOBS, 600);
  await app.addJob({ user: "bo", name: "third", runs: "15m" });
  await app.button("Lessons").click();
  await page.goBack();
  await expect(app.title()).toHaveText("Two jobs");
  await app.idle();
  await expect(app.metric("jobs")).toHaveText("3");
});

const text = (page) => page.getByRole("textbox", { name: "Scenario TOML" });
const follow = async (app, fragment) => {
  await app.page.evaluate((hash) => location.assign(hash), fragment);
};

async function ownLab(app) {
  await app.open(TWO_JOBS, 600);
  await app.addJob({ user: "bo", name: "third", runs: "15m" });
}

async function newTab(context, fragment = "") {
  const app = new Playground(await context.newPage());
  await app.visit(fragment);
  return app;
}

test("a lesson and the lab are kept apart, each with its own Undo", async ({ app, page }) => {
  await ownLab(app);
  await follow(app, "#lesson=backfill");
  await app.predict();
  await expect(app.button("Undo")).toBeDisabled();
  const jobs = Number(await app.metric("jobs").textContent());
  await app.addJob({ name: "extra" });
  await page.goBack();
  await expect(app.title()).toHaveText("Two jobs");
  await expect(app.metric("jobs")).toHaveText("3");
  await app.button("Undo").click();
  await expect(app.metric("jobs")).toHaveText("2");

  await app.follow("#lesson=backfill");
  await expect(app.region("Answer")).toBeVisible();
  await expect(app.metric("jobs")).toHaveText(String(jobs + 1));
  await page.reload();
  await app.button("Undo").click();
  await expect(app.metric("jobs")).toHaveText(String(jobs));
  await expect(app.button("Undo")).toBeDisabled();
  await app.button("← Back to your lab").click();
  await expect(app.title()).toHaveText("Two jobs");
});

test("a lab outlives its tab, and whatever replaces it is taken back", async ({ app, context }) => {
  await ownLab(app);
  await app.page.close();
  const tab = await newTab(context);
  const replacements = [
    () => follow(tab, linkTo({ scenario: TWO_JOBS.replace("Two jobs", "Sent") })),
    () => tab.drop("jobs.csv", "user,gpus,submit,duration\nann,1,0,60\n"),
    () => tab.generate(20),
  ];
  for (const replace of replacements) {
    for (const takeBack of [() => tab.button("Undo").click(), () => tab.page.goBack()]) {
      await tab.button("Timeline").click();
      await expect(tab.metric("jobs")).toHaveText("3");
      await replace();
      await expect(tab.metric("jobs")).not.toHaveText("3");
      await tab.idle();
      await takeBack();
      await expect(tab.metric("jobs")).toHaveText("3");
    }
  }
  await tab.button("Workloads").click();
  await tab.region("Your labs").getByRole("button", { name: "Sent" }).first().click();
  await expect(tab.title()).toHaveText("Sent");
});

test("text with a typo survives a reload, a toolbar change and Reset", async ({ app, page }) => {
  await app.open(TWO_JOBS);
  const typed = `# my note\n${TWO_JOBS}\n[[jobs]]\nname = "third\nuser = "cy"\nruns = "1h"\n`;
  await app.type(typed);
  await expect(app.button("Show the text")).toBeVisible();
  await page.reload();
  await expect(app.button("Show the text")).toBeVisible();
  await page.getByLabel("Order").first().selectOption("fairshare");
  await expect(text(page)).toContainText('order = "fairshare"');
  await expect(text(page)).toContainText("# my note");
  await app.button("Reset").click();
  await expect(text(page)).not.toContainText("# my note");
  await app.button("Undo").click();
  await expect(text(page)).toContainText("# my note");
  await text(page).getByText('"third').click();
  await page.keyboard.press("End");
  await page.keyboard.type('"');
  await expect(app.metric("jobs")).toHaveText("3");
  await expect(page.getByLabel("Order").first()).toHaveValue("fairshare");
});

test("a text larger than the tab's own storage survives a reload", async ({ app, page }) => {
  await app.visit();
  await app.drop("large.toml", TWO_JOBS + `# ${"x".repeat(98)}\n`.repeat(70_000));
  await app.addJob({ name: "third" });
  await app.button("Workloads").click();
  await expect(app.region("Your labs").getByRole("row", { name: "Two jobs 3" })).toBeVisible();
  await page.goBack();
  await page.reload();
  await expect(app.metric("jobs")).toHaveText("3");
});

test("a tab that changes what another has changed says so, and keeps both", async ({
  app,
  context,
}) => {
  await ownLab(app);
  const other = await newTab(context);
  await other.addJob({ name: "theirs" });
  await app.addJob({ name: "ours" });
  await expect(app.page.locator("#info")).toContainText("another tab");
  expect((await app.download("scenario")).text).toContain("ours");
  await app.button("Undo").click();
  expect((await app.download("scenario")).text).toContain("theirs");
});

test("if the browser will not store work, the page says so and asks before a reload", async ({
  app,
  page,
}) => {
  await page.addInitScript(() => {
    IDBObjectStore.prototype.put = () => {
      throw new DOMException("full", "QuotaExceededError");
    };
  });
  await app.open(TWO_JOBS, 600);
  await expect(page.locator("#unsaved")).toContainText("storage is full");
  await app.button("Dismiss").click();
  await app.addJob({ user: "bo", name: "third", runs: "15m" });
  await follow(app, "#lesson=backfill");
  await app.button("← Back to your lab").click();
  await expect(app.metric("jobs")).toHaveText("3");
  const asked = page.waitForEvent("dialog");
  await page.evaluate(() => void setTimeout(() => location.reload()));
  await (await asked).dismiss();
  await expect(app.metric("jobs")).toHaveText("3");
});

test("text with a typo takes an action along, and is what Download saves", async ({
  app,
  page,
}) => {
  await app.open(TWO_JOBS, 600);
  await app.choose("first");
  await app.type(TWO_JOBS.replace('"bo"', '"bo'));
  await expect(app.button("Show the text")).toBeVisible();
  await app.act("ann", "cancel");
  const saved = (await app.download("scenario")).text;
  expect(saved).toMatch(/tag = "first".*"bo\n.*do = "cancel"/s);
  await app.button("Share").click();
  await expect(page.getByRole("dialog")).toContainText("the link has the last good run");
  await app.button("Close").click();
  await app.button("Undo").click();
  await expect(app.metric("makespan")).toHaveText("2h");
  expect((await app.download("scenario")).text).toBe(TWO_JOBS.replace('"bo"', '"bo'));
});

test("what was typed a moment ago survives a lesson from the catalogue, and Back", async ({
  app,
  page,
}) => {
  await app.open(TWO_JOBS);
  await app.type(TWO_JOBS.replace("Two jobs", "My lab").replace('"1h"', '"3h"'));
  await app.button("Lessons").click();
  await page.locator('a[href="#lesson=backfill"]').click();
  await app.predict();
  await page.reload();
  await expect(app.region("Answer")).toBeVisible();
  await page.goBack();
  await page.goBack();
  await expect(app.title()).toHaveText("My lab");
  await expect(app.metric("makespan")).toHaveText("4h");
});

test("a trace of 59,000 jobs survives a reload", async ({ app, page }) => {
  test.slow();
  const row = (_, nth) => `user${nth % 40},experiment-number-${nth},1,${nth * 60},50,1h`;
  const rows = Array.from({ length: 59_000 }, row);
  await app.visit();
  await app.drop("year.csv", ["user,name,gpus,submit,duration,limit", ...rows].join("\n"));
  await expect(app.metric("jobs")).toHaveText("59,000");
  await page.reload();
  await expect(app.metric("jobs")).toHaveText("59,000");
});
