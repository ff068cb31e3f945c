// The generator, dropped files, and input that is broken or too large.
import { expect, TWO_JOBS, test } from "./support/playground";
import { simulate } from "./support/rota";

test("a generated workload depends on its seed, and runs the same in rota sim", async ({ app }) => {
  await app.visit();
  const generated = async (seed) => {
    await app.generate(60, seed);
    await expect(app.title()).toContainText(`seed ${seed}`);
    return app.download("scenario");
  };
  const [first, other, again] = [await generated(7), await generated(8), await generated(7)];
  expect(again.text).toBe(first.text);
  expect(other.text.replace("seed 8", "seed 7")).not.toBe(first.text);
  await expect(app.metric("jobs")).toHaveText("60");
  expect((await app.download("results")).text).toBe(simulate(again.path));
});

test("a dropped CSV, as a spreadsheet saves it, becomes a scenario", async ({ app }) => {
  const rows = ["\uFEFFMy lab", "User;GPUs;Submit;Duration;Name", "ann;2;0;3600;big", ""];
  await app.visit();
  await app.drop("jobs.csv", [...rows, "bo;1;60;600;small"].join("\r\n"));
  await expect(app.metric("jobs")).toHaveText("2");
  await expect(app.list("Users")).toHaveText("annbo");
  await app.choose("big");
  await expect(app.region("Selected job")).toContainText("2 GPUs");
});

test("a trace's missing column is named", async ({ app }) => {
  await app.visit();
  await app.drop("jobs.csv", "user,gpus,submit\nann,1,0\n");
  await expect(app.alert()).toContainText(/runs|duration/);
});

test("an ambiguous date is named, and can be settled on the page", async ({ app, page }) => {
  await app.visit();
  await app.drop(
    "jobs.csv",
    "user,gpus,submit,duration\nann,1,01/02/2026 09:00,3600\nbo,1,02/02/2026 09:00,3600\n",
  );
  await expect(app.alert()).toContainText("01/02/2026");
  await page.getByLabel("Dates such as").selectOption("dmy");
  await app.button("Read jobs.csv again").click();
  await expect(app.metric("makespan")).toHaveText("1d1h");
});

test("a broken or huge scenario gets a message, and the page lives", async ({ app }) => {
  await app.open(TWO_JOBS);
  const bad = [
    [`${TWO_JOBS}gpus = = 2\n`, /line 20/i],
    [`${TWO_JOBS}count = 900000\n`, /too large|at most/],
    [TWO_JOBS.replace("nodes.ws1", 'nodes."ws[1-9000]"'), /too large|at most/],
  ];
  for (const [text, message] of bad) {
    await app.drop("bad.toml", text);
    await expect(app.alert()).toContainText(message);
    await expect(app.title()).toHaveText("Two jobs");
  }
  await app.button("Step to the next decision").click();
  await expect(app.list("Running")).toContainText("second");
});

test("a long run shows progress and can be stopped", async ({ app, page }) => {
  await app.open(TWO_JOBS);
  await app.generate(200_000);
  await expect(page.getByRole("progressbar")).toHaveAttribute("value");
  await app.button("Stop").click();
  await app.idle();
  await app.button("Timeline").click();
  await expect(app.title()).toHaveText("Two jobs");
  await app.addJob({ runs: "15m" });
  await expect(app.metric("jobs")).toHaveText("3");
});

const table = (people) => `${people},gpus,submit,duration\nann,1,0,3600\nbo,1,60,600\n`;

test("a CSV's people are found, or the page says how to name their column", async ({
  app,
  page,
}) => {
  await app.visit();
  await app.drop("jobs.csv", table("Owner"));
  await expect(app.list("Users")).toHaveText("annbo");
  await app.drop("jobs.csv", table("Wer"));
  await expect(page.locator("#info")).toContainText(/one user's jobs; Wer went unread.*“Columns”/);
  await app.button("Workloads").click();
  await page.getByLabel("Columns").fill("user=Wer");
  await app.button("Read jobs.csv again").click();
  await expect(app.list("Users")).toHaveText("annbo");
});

test("a trace's errors name controls that the page has", async ({ app, page }) => {
  await app.visit();
  for (const text of [
    table("user").replace("duration", "colour"),
    table("user").replace(",0,", ",01/02/2026 09:00,"),
    "; Version: 2\n1 0 0 60 1 0 0 1 60 -1 1 1 1 -1 -1 -1 -1 -1\n",
  ]) {
    await app.drop("jobs.txt", text);
    const message = await app.alert().innerText();
    expect(message).not.toContain("--");
    await expect(page.getByLabel(message.match(/“(.*)”/)[1])).toBeVisible();
  }
});

test("a trace's options hold when it is read again, and not for the next", async ({
  app,
  page,
}) => {
  await app.open(TWO_JOBS);
  await app.button("Workloads").click();
  await page.getByLabel("Columns").fill("user=Wer");
  await page.getByLabel("Only rows with").fill("Wer=bo");
  await page.getByLabel("Dates such as").selectOption("dmy");
  await app.drop("first.csv", table("Wer"));
  await expect(app.list("Users")).toHaveText("bo");
  await app.button("Workloads").click();
  await page.getByLabel("Use the present rules").check();
  await app.button("Read first.csv again").click();
  await expect(app.list("Users")).toHaveText("bo");
  expect((await app.download("scenario")).text).toContain("[nodes.ws1]");

  await app.drop("second.csv", table("user"));
  await expect(app.list("Users")).toHaveText("annbo");
  expect((await app.download("scenario")).text).toContain("[nodes.pool]");
  await app.drop("third.csv", table("user").replace(",0,", ",01/02/2026 09:00,"));
  await expect(app.alert()).toContainText("ambiguous");
});

test("a trace that is chosen again keeps its options and the lab", async ({ app, page }) => {
  await app.open(TWO_JOBS);
  await app.button("Workloads").click();
  await page.getByLabel("Use the present rules").check();
  await app.drop("jobs.csv", table("user"));
  await app.drop("jobs.csv", table("user"));
  expect((await app.download("scenario")).text).toContain("[nodes.ws1]");
});
