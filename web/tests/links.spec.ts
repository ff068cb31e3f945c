// Shared links, and text that looks like markup.
import { expect, linkTo, TWO_JOBS, test } from "./support/playground";

const MARKUP = "<img/src=x><b>bold</b>";

test("a shared link opens the same scenario at the same moment", async ({ app }) => {
  await app.open(TWO_JOBS, 600);
  await app.addJob({ user: "bo", name: "third", runs: "15m" });
  const { text } = await app.download("scenario");
  await app.follow(await app.share());
  await expect(app.clock()).toHaveValue("10m");
  await expect(app.list("Waiting, in turn")).toContainText("third");
  expect((await app.download("scenario")).text).toBe(text);
});

test("markup in a link's title and job names stays text @firefox", async ({ app, page }) => {
  await app.open(TWO_JOBS.replace("Two jobs", MARKUP).replace("first", MARKUP));
  await expect(app.title()).toHaveText(MARKUP);
  await expect(app.list("Running")).toContainText(MARKUP);
  await app.choose("second");
  await expect(app.why()).toContainText(MARKUP);
  await app.chart().hover({ position: { x: 200, y: 55 } });
  await expect(page.locator(".tooltip:visible")).toContainText(MARKUP);
  await expect(page.locator("main img, main b")).toHaveCount(0);
});

test("markup in a link that fails stays text in the message", async ({ app }) => {
  await app.visit(`#lesson=${encodeURIComponent(MARKUP)}`);
  await expect(app.alert()).toContainText(MARKUP);
  await expect(app.alert().locator("img, b")).toHaveCount(0);
});

test("a damaged link gets a message over the opening example", async ({ app }) => {
  const damaged = [
    [linkTo({ scenario: TWO_JOBS }).slice(0, 63), "cut short"],
    [linkTo({ scenario: 7 }), "not a link to this playground"],
    [linkTo({ scenario: "[nodes" }), /line 1/i],
    [linkTo({ scenario: " ".repeat(30_000_000) }), "expands to more than"],
  ];
  for (const [link, message] of damaged) {
    await app.follow(link);
    await expect(app.alert()).toContainText(message);
    await expect(app.title()).toHaveText("A working day in a small lab");
  }
});
