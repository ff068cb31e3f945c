// A term's meaning is at hand where the term is met, by mouse, keyboard and touch.
import { expect, test } from "./support/playground";

const meaning = (app) => app.page.locator(":popover-open");
const term = (within, word) => within.getByRole("button", { name: `${word} (explain)` }).first();

test("every value of every setting is explained, in the toolbar and in Compare", async ({
  app,
  page,
}) => {
  await app.visit();
  for (const setting of ["order", "backfill", "placement"]) {
    const select = page.locator(`.toolbar [name="scheduler.${setting}"]`);
    const values = await select.getByRole("option").allTextContents();
    await app.button(`Explain ${setting}`).click();
    await expect(meaning(app).locator("code")).toHaveText(values);
    await page.keyboard.press("Escape");
  }
  await app.button("Compare").click();
  await app.region("Rules B").getByLabel("Backfill").selectOption("conservative");
  await expect(app.region("Rules B").getByText("Every waiting job reserves")).toBeVisible();
});

test("a lesson explains its rules before the prediction, and its controls after", async ({
  app,
}) => {
  await app.visit("#lesson=owning");
  await expect(app.region("The rules")).toContainText("whoever has lately used the least");
  await app.predict();
  for (const control of await app.region("Challenge").locator("[name]").all())
    await expect(control).toHaveAccessibleDescription(/\w+ \w+.*\./);
  await term(app.region("Answer"), "checkpoints").click();
  await expect(meaning(app)).toContainText("A copy of a job's progress");
  await term(app.list("Legend"), "Preempted").click();
  await expect(meaning(app)).toContainText("stops a running job");
  await term(app.region("Results"), "Mean slowdown").click();
  await expect(meaning(app)).toContainText("At 1 nobody waits");
  await app.button("Explain the actions").click();
  await expect(meaning(app).locator("dt")).toHaveCount(5);
});

test("the policy lesson teaches its words before it asks", async ({ app, page }) => {
  await app.visit("#lesson=policy");
  const lesson = page.getByRole("complementary");
  await expect(lesson.locator("pre")).toContainText("if job_desc.script == nil");
  for (const word of ["Lua", "job_desc", "nil", "slurm.NO_VAL", "interactive job"]) {
    await term(lesson, word).click();
    await expect(meaning(app).locator("dt")).toHaveText(word, { ignoreCase: true });
    await page.keyboard.press("Escape");
  }
});

test("a meaning opens and closes by keyboard, and the page's own keys rest", async ({
  app,
  page,
}) => {
  await app.visit("#lesson=head-of-line");
  await app.predict();
  await app.choose("quick");
  const word = term(app.list("Legend"), "Backfilled");
  for (const [open, close] of [
    ["Enter", "Escape"],
    ["Space", "Space"],
  ]) {
    await word.press(open);
    await expect(meaning(app)).toContainText("ahead of its turn");
    await page.keyboard.press(close);
    await expect(meaning(app)).toHaveCount(0);
    await expect(word).toBeFocused();
  }
  await expect(app.region("Selected job")).toContainText("quick #");
  await expect(app.button("Play")).toBeVisible();
});

test.describe("on a phone", () => {
  test.use({ viewport: { width: 390, height: 844 }, hasTouch: true });

  test("a tap shows a meaning, whole, and a tap elsewhere hides it", async ({ app, page }) => {
    await app.visit();
    for (const word of await page.locator(".term, .help").filter({ visible: true }).all()) {
      await word.tap();
      await expect(meaning(app)).toBeInViewport({ ratio: 1 });
      // A finger that lands close to the box counts as touching it.
      const { y, height } = await meaning(app).boundingBox();
      await page.touchscreen.tap(2, y > 150 ? y - 50 : y + height + 50);
      await expect(meaning(app)).toHaveCount(0);
    }
  });
});
