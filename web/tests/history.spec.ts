// Reloading, and the browser's Back and Forward.
import { expect, TWO_JOBS, test } from "./support/playground";

test("a reload keeps the changes, and Reset still takes them back", async ({ app, page }) => {
  await app.open(TWO_JOBS, 600);
  await app.addJob({ user: "bo", name: "third", runs: "15m" });
  await page.reload();
  await expect(app.list("Waiting, in turn")).toContainText("third");
  await expect(app.clock()).toHaveValue("10m");
  await app.button("Reset").click();
  await expect(app.metric("jobs")).toHaveText("2");
});

test("a reload keeps a lesson's prediction, and its link still starts afresh", async ({
  app,
  page,
}) => {
  await app.visit("#lesson=backfill");
  await app.predict();
  await page.reload();
  await expect(app.region("Answer")).toBeVisible();
  await app.follow("#lesson=backfill");
  await expect(app.button("Show what happens")).toBeVisible();
});

test("changes that cannot be kept bring a question before a reload", async ({ app, page }) => {
  await app.open(TWO_JOBS, 600);
  await app.addJob({ user: "bo", name: "third", runs: "15m" });
  await page.evaluate(() => {
    Storage.prototype.setItem = () => {
      throw new DOMException("full", "QuotaExceededError");
    };
  });
  const asked = page.waitForEvent("dialog");
  await page.evaluate(() => void setTimeout(() => location.reload()));
  await (await asked).dismiss();
  await expect(app.metric("jobs")).toHaveText("3");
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
