// Rules B are rules A with the differences that are listed, and the figures are those of rota sim.
import { spawnSync } from "node:child_process";
import { expect, linkTo, TWO_JOBS, test } from "./support/playground";
import { ROTA } from "./support/rota";

const CAPPED = `${TWO_JOBS.replace("count = 1", "count = 4")}count = 4

[limits]
per_user = { gpus = 1 }
`;
const EDITOR_A = "Scenario with rules A, as TOML";
const EDITOR_B = "Rules B, as TOML";
const ORDER = "scheduler.order is fairshare in B, and fifo in A.";

const summary = (app) => app.page.locator("#who-gains");
const listed = (app) => app.list("Differences").getByRole("listitem");
const row = (app, name) => app.region("Metrics").getByRole("row", { name }).getByRole("cell");
const textB = (app) => app.page.getByRole("textbox", { name: EDITOR_B });

async function compareByFairShare(app, scenario) {
  await app.visit(linkTo({ scenario, view: "compare" }));
  await app.region("Rules B").getByRole("combobox", { name: "Order" }).selectOption("fairshare");
  await expect(listed(app)).toHaveText([ORDER]);
}

test("a cap that is changed in A changes in B, also after a reload and in a link", async ({
  app,
  page,
}) => {
  await compareByFairShare(app, CAPPED);
  const expectSame = async (makespan) => {
    await expect(row(app, "All done in")).toHaveText(["All done in", makespan, makespan, "same"]);
    await expect(summary(app)).toContainText("Nobody gains or loses");
    await expect(listed(app)).toHaveText([ORDER]);
  };
  await expectSame("4h");
  await app.type(CAPPED.replace("{ gpus = 1 }", "{ gpus = 2 }"), EDITOR_A);
  await expectSame("2h");
  await page.reload();
  await expectSame("2h");
  await app.button("Timeline").click();
  await app.button("Undo").click();
  await app.button("Compare").click();
  await expectSame("4h");
  await app.follow(await app.share());
  await expectSame("4h");
});

test("what is typed for B is listed, and outlasts a typo, a change of A and Copy A", async ({
  app,
  page,
}) => {
  await compareByFairShare(app, CAPPED);
  await app.expand(EDITOR_B);
  await textB(app).getByText("per_user").click();
  await page.keyboard.press("End");
  await page.keyboard.type(" # mine ");
  await page.keyboard.press("Enter");
  await page.keyboard.insertText("per_job = { gpus = 3");
  await expect(app.region("Rules B")).toContainText("the last good run is still shown");
  await app.type(CAPPED.replace("count = 4 }", "count = 8 }"), EDITOR_A);
  await expect(textB(app)).toContainText("count = 8");
  await textB(app).getByText("per_job").click();
  await page.keyboard.press("End");
  await page.keyboard.insertText(" }");
  const both = ["limits.per_job.gpus is 3 in B, and not set in A.", ORDER];
  await expect(listed(app)).toHaveText(both);
  await app.button("Copy A").click();
  await expect(summary(app)).toContainText("B is a copy of A");
  await app.button("Bring B back").click();
  await expect(listed(app)).toHaveText(both);
  await expect(textB(app)).toContainText("# mine");
});

test("a link that has only the text of rules B lists how they differ", async ({ app }) => {
  const rules = '[scheduler]\norder = "fifo"\n';
  await app.visit(linkTo({ scenario: CAPPED, rules, view: "compare" }));
  await expect(listed(app)).toHaveText(["limits.per_user.gpus is not set in B, and 1 in A."]);
  await expect(summary(app)).toContainText("Who gains under B: bo");
});

test("every wait and figure is rounded as rota sim rounds it", async ({ app }) => {
  const job = (user, runs, at = "0s") =>
    `[[jobs]]\nuser = "${user}"\ngpus = 1\nat = "${at}"\nruns = "${runs}"\n`;
  const lab = TWO_JOBS.slice(0, TWO_JOBS.indexOf("[[jobs]]"));
  for (const jobs of [
    [job("ann", "1h59m45s"), job("ann", "22h40m"), job("bo", "10m"), job("cy", "1m")],
    // A slowdown of 1.125 and a utilisation of 31.25% lie just between two figures.
    [job("ann", "1h"), job("bo", "4h")],
    [job("ann", "1h"), job("bo", "4h", "12h")],
  ]) {
    await compareByFairShare(app, lab + jobs.join(""));
    await app.button("Timeline").click();
    const { path } = await app.download("scenario");
    await app.button("Compare").click();
    const options = ["sim", path, "--compare", "scheduler.order=fairshare"];
    const printed = spawnSync(ROTA, options, { encoding: "utf8" }).stdout;
    for (const [there, here] of [
      ["Mean wait", "Mean wait"],
      ["Mean bounded slowdown", "Mean slowdown"],
      ["GPU utilisation", "GPU utilisation"],
    ]) {
      const [, a, b] = printed.match(new RegExp(`^${there} +(\\S+) +(\\S+)$`, "m"));
      await expect(row(app, here)).toHaveText([here, a, b, /./]);
    }
    const users = printed.split(/^USER.*\n/m)[1].split("\n\n")[0];
    for (const line of users.split("\n")) {
      const [user, , means] = line.split(/ {2,}/);
      const [a, b = a] = means.split(" -> ");
      const entry = app
        .region("Mean wait by user")
        .getByRole("listitem")
        .filter({ hasText: new RegExp(`^${user}`) });
      await expect(entry.locator(".wait strong")).toHaveText([a, b]);
    }
  }
});

test("a preempted job waits until the run that it kept, and Compare says so", async ({ app }) => {
  await app.visit();
  await app.choose("finetune", 1);
  await app.button("Compare").click();
  await expect(app.region("Metrics")).toContainText("until the run that it kept");
  await expect(app.page.getByText(/its wait under A, 3h\d+m, until the run/)).toBeVisible();
});
