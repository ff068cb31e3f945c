// Moving through a run, asking why, and acting on it.
import { expect, TWO_JOBS, test } from "./support/playground";

test("stepping goes from decision to decision, and the queue follows", async ({ app }) => {
  await app.open(TWO_JOBS);
  await expect(app.list("Running")).toContainText("first");
  await expect(app.list("Waiting, in turn")).toContainText("second");
  await app.button("Step to the next decision").click();
  await expect(app.clock()).toHaveValue("1h");
  await expect(app.list("Running")).toContainText("second");
  await app.button("Step to the previous decision").click();
  await expect(app.list("Running")).toContainText("first");
  await app.page.getByRole("slider").fill("7200");
  await expect(app.list("Running")).toHaveText("None");
});

test("playing moves the present, and stops at the end", async ({ app }) => {
  await app.open(TWO_JOBS, 7100);
  await app.button("Play").click();
  await expect(app.clock()).toHaveValue("2h");
  await app.button("Play").click();
  await app.button("Pause").click();
  await expect(app.clock()).not.toHaveValue("2h");
});

test("a click on a bar gives its why at the present moment, at any zoom", async ({ app }) => {
  await app.open(TWO_JOBS);
  const { width } = await app.chart().boundingBox();
  const late = { position: { x: width * 0.75, y: 55 } };
  await app.chart().click(late);
  await expect(app.region("Selected job")).toContainText("second #2");
  await expect(app.why()).toContainText(/Blocked by\s*first #1/);
  await app.seek("90m");
  await expect(app.why()).toContainText("has run on ws1 for 30m");

  await app.seek("0");
  await app.button("Zoom in").dblclick();
  await app.chart().click(late);
  await expect(app.region("Selected job").getByRole("heading")).toHaveText("first #1");
});

test("what the marks on a bar mean is also said in words", async ({ app }) => {
  await app.visit();
  await expect(app.list("Waiting, in turn")).toContainText(/pretrain #\d+ bo\s*room reserved/);
  await app.choose("eval");
  await expect(app.region("Selected job")).toContainText("(backfilled)");
  await app.choose("finetune", 1);
  await expect(app.region("Selected job")).toContainText("(borrowed, preempted, work lost)");
});

test("an action is taken as the chosen user, and can be undone", async ({ app }) => {
  await app.open(TWO_JOBS, 600);
  await app.choose("first");
  await app.act("bo", "cancel");
  await expect(app.region("Hands on")).toContainText("Refused");
  await expect(app.metric("makespan")).toHaveText("2h");
  await app.act("ann", "cancel");
  await expect(app.metric("makespan")).toHaveText("1h10m");
  await app.button("Undo").click();
  await expect(app.metric("makespan")).toHaveText("2h");
});

test("an added job arrives at the present moment", async ({ app }) => {
  await app.open(TWO_JOBS, 600);
  await app.addJob({ user: "bo", name: "third", runs: "15m" });
  await expect(app.list("Waiting, in turn")).toContainText("third");
  await expect(app.region("Selected job")).toContainText(/Submitted\s*10m/);
  await expect(app.metric("makespan")).toHaveText("2h15m");
});

test("the editor marks an error at its line, and runs the text once it is mended", async ({
  app,
}) => {
  await app.open(TWO_JOBS);
  await app.type(TWO_JOBS.replace('"fifo"', '"fido"'));
  await expect(app.page.locator(".cm-line.fault")).toHaveText('order = "fido"');
  await expect(app.page.getByRole("status").filter({ hasText: /line 4/i })).toBeVisible();
  await expect(app.metric("makespan")).toHaveText("2h");
  await app.type(TWO_JOBS.replace('"1h"', '"3h"'));
  await expect(app.metric("makespan")).toHaveText("4h");
  await expect(app.page.locator(".cm-line.fault")).toHaveCount(0);
});

test("a comparison names who gains and who loses, and travels in a link", async ({ app }) => {
  await app.visit();
  await app.button("Compare").click();
  const summary = app.page.locator("#who-gains");
  await expect(summary).toContainText("B is a copy of A");
  await app.region("Rules B").getByRole("combobox", { name: "Backfill" }).selectOption("none");
  await expect(summary).toContainText(/Who loses under B: .*cy/);
  await expect(app.region("Rules A").getByRole("combobox", { name: "Backfill" })).toHaveValue(
    "easy",
  );
  const said = await summary.textContent();
  await app.follow(await app.share());
  await expect(summary).toHaveText(said);
});

test("no view is wider than a phone", async ({ app, page }) => {
  await page.setViewportSize({ width: 360, height: 740 });
  await app.visit();
  for (const view of ["Compare", "Lessons", "Workloads", "Timeline"]) {
    await app.button(view).click();
    await app.idle();
    expect(await page.evaluate(() => document.documentElement.scrollWidth), view).toBe(360);
  }
});

test("a booking is drawn, listed and stepped to, and outlasts an edit and a comparison", async ({
  app,
  page,
}) => {
  const booking = 'name = "paper"\nusers = ["cy"]\ngpus = 1\nat = "70m"\nfor = "40m"';
  await app.open(`${TWO_JOBS}\n[[bookings]]\n${booking}\n`, 3600);
  await app.button("Step to the next decision").click();
  await expect(app.clock()).toHaveValue("1h10m");
  await expect(page.getByText(/Booking paper begins on \w+:0, for cy/)).toBeVisible();
  const { width } = await app.chart().boundingBox();
  await app.chart().hover({ position: { x: width * 0.75, y: 55 } });
  await expect(page.locator(".tooltip:visible")).toContainText(
    /second.*borrowed.*Booking paper.*1h10m to 1h50m/,
  );
  await page.locator("summary", { hasText: "Bookings" }).click();
  await expect(page.getByRole("table", { name: "Bookings" })).toContainText(/paper.*cy.*1h10m to/);

  await app.addJob({ user: "cy", name: "figures", runs: "15m" });
  await expect(app.metric("preemptions")).toHaveText("1");
  await app.button("Compare").click();
  await app
    .region("Rules B")
    .getByRole("combobox", { name: "Backfill" })
    .selectOption("conservative");
  await expect(page.locator("#who-gains")).toContainText("Nobody gains or loses");
});
