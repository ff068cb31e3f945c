// The answer to a click: that it is in view, and that it agrees with the drawing.
import { expect, test } from "./support/playground";

test("why, its blocker and its reservation are of one node and one time", async ({ app }) => {
  await app.visit();
  await app.choose("sweep", 0);
  await app.seek("3h");
  await app.list("Waiting, in turn").getByRole("button", { name: "sweep #8" }).click();
  await expect(app.why()).toContainText("desk, where it has reserved room");
  await expect(app.why()).not.toContainText("atlas");
  await expect(app.why()).toContainText("reserved for it in 2h, but job 3 comes back");
  await expect(app.why()).toContainText("Its reservation is drawn at 5h.");
  await app.why().getByRole("button", { name: "finetune #2" }).click();
  await expect(app.why()).toContainText("it has run on desk");
});

for (const [width, height] of [
  [1280, 800],
  [390, 844],
]) {
  test(`at ${width}x${height} the answer to a click is in view`, async ({ app, page }) => {
    await page.setViewportSize({ width, height });
    for (const fragment of ["", "#lesson=backfill"]) {
      await app.follow(fragment);
      if (fragment) await app.predict();
      await app.list("Waiting, in turn").getByRole("button").last().click();
      await expect(app.why()).toContainText("It should start");
      await expect(app.why()).toBeInViewport({ ratio: 1 });
      await page.keyboard.press("Escape");
      await page.evaluate(() => scrollTo(0, 0));
      const box = await app.chart().boundingBox();
      await app.chart().click({ position: { x: box.width * 0.35, y: 55 } });
      await expect(app.why()).toContainText("It");
      await expect(app.why()).toBeInViewport({ ratio: 1 });
      await expect(app.chart()).toBeInViewport({ ratio: 0.5 });
      await app.act("root", "cancel");
      await expect(app.region("Hands on").getByRole("status")).toBeInViewport({ ratio: 1 });
    }
  });
}
