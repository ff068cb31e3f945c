// The page without a pointer.
import { expect, TWO_JOBS, test } from "./support/playground";

async function tabTo(target) {
  await expect(target).toBeVisible();
  for (let presses = 0; presses < 80; presses++) {
    if (await target.evaluate((element) => element === document.activeElement)) return;
    await target.page().keyboard.press("Tab");
  }
  throw new Error(`Tab never reaches ${target}`);
}

test("keys step, ask why and act on a job", async ({ app, page: { keyboard } }) => {
  await app.open(TWO_JOBS);
  for (const [key, time] of Object.entries({ End: "2h", ArrowLeft: "1h", Home: "0s" })) {
    await keyboard.press(key);
    await expect(app.clock()).toHaveValue(time);
  }
  await tabTo(app.list("Waiting, in turn").getByRole("button", { name: "second" }));
  await keyboard.press("Enter");
  await expect(app.why()).toContainText("Blocked by");
  await tabTo(app.page.getByLabel("Act as"));
  await keyboard.type("bo");
  await tabTo(app.button("Cancel"));
  await keyboard.press("Space");
  await expect(app.metric("makespan")).toHaveText("1h");
});

test("keys open a lesson, predict and check", async ({ app, page }) => {
  await app.visit();
  const press = async (target, key) => {
    await tabTo(target);
    await page.keyboard.press(key);
  };
  await press(page.getByRole("link", { name: "Start the first lesson" }), "Enter");
  await press(page.getByRole("radio").first(), "Space");
  await press(app.button("Show what happens"), "Enter");
  await expect(app.region("Answer")).toBeFocused();
  await press(app.button("Check"), "Enter");
  await expect(app.region("Challenge")).toContainText("Not yet");
});
