// Adding jobs and people, and actions that stay with their jobs.
import { expect, TWO_JOBS, test } from "./support/playground";

/** Each job that anyone held, as its submission in minutes, with its user. */
async function held(app) {
  await app.idle();
  const { jobs } = JSON.parse((await app.download("results")).text);
  const never = jobs.filter(({ runs }) => runs.length === 0);
  return never.map(({ user, submit }) => `${user} at ${submit / 60}`);
}

const job = (name, user, at) =>
  `[[jobs]]\nname = "${name}"\nuser = "${user}"\nat = "${at}"\ngpus = 1\nruns = "5m"\n\n`;

test("a hold stays with its job while the form adds others around it", async ({ app }) => {
  await app.open(TWO_JOBS, 1800);
  await app.addJob({ user: "bo" });
  await app.act("bo", "hold");
  expect(await held(app)).toEqual(["bo at 30"]);
  for (const [at, name] of [
    ["10m", "mine-2"],
    ["30m", "mine-3"],
    ["50m", "mine-4"],
  ]) {
    await app.seek(at);
    await app.addJob({ user: "ann" });
    await expect(app.region("Hands on")).toContainText(`ann submits ${name} at ${at}`);
    expect(await held(app)).toEqual(["bo at 30"]);
  }
});

test("a hold stays with its job while namesakes are typed in and taken out", async ({ app }) => {
  const early = job("run", "ann", "5m");
  await app.open(`${TWO_JOBS}\n${early}${job("run", "cy", "20m")}${job("run", "bo", "25m")}`, 1800);
  await app.choose("run", 1);
  await app.act("cy", "hold");
  const { text } = await app.download("scenario");
  const changes: [string, number][] = [
    [text.replace(early, ""), 4],
    [text.replace(early, early + job("run", "dee", "20m")), 6],
    [text.replace(early, early + job("run", "dee", "1m") + job("run", "cy", "2m")), 7],
  ];
  for (const [changed, jobs] of changes) {
    await app.type(changed);
    await expect(app.metric("jobs")).toHaveText(String(jobs));
    expect(await held(app)).toEqual(["cy at 20"]);
  }
  await app.type(text.replace(/\[\[jobs\]\]\nname = "run"\nuser = "cy"[^[]*/, ""));
  await expect(
    app.page.getByText(/if that job is gone, take out this action/).first(),
  ).toBeVisible();
});

test("a double click adds one job, or takes one action", async ({ app }) => {
  await app.open(TWO_JOBS, 600);
  await app.expand("Add a job");
  await app.button("Submit job").dblclick();
  await app.idle();
  await expect(app.metric("jobs")).toHaveText("3");
  // A slower hand's second click comes after the first has had its run.
  await app.button("Submit job").dispatchEvent("click", { detail: 2 });
  await app.button("Hold").dblclick();
  await app.idle();
  await expect(app.list("Actions").getByRole("listitem")).toHaveCount(1);
  await expect(app.metric("jobs")).toHaveText("3");
});

test("a new person joins an account or none, and submits a job", async ({ app, page }) => {
  await app.visit();
  await app.expand("Add a person");
  for (const [name, joins, account] of [
    ["eve", "optics", "optics"],
    ["fay", "", "default"],
  ]) {
    await page.getByLabel("New person").fill(name);
    await page.getByLabel("Joins").selectOption(joins);
    await app.button("Add person").click();
    await expect(page.getByLabel("Act as")).toHaveValue(name);
    await app.addJob({});
    await expect(app.region("Selected job")).toContainText(`${name} (${account})`);
  }
  await page.getByLabel("New person").fill("two words");
  await app.button("Add person").click();
  await expect(app.alert()).toContainText("no spaces");
});

test("remedies name the page's controls, and no command or flag", async ({ app }) => {
  const wide = TWO_JOBS.replace("count = 1", "count = 2").replace(
    '"bo"\ngpus = 1',
    '"bo"\ngpus = 2',
  );
  await app.open(wide.replaceAll("runs", "time"));
  await app.addJob({ user: "ann", time: "4h" });
  await expect(app.why()).toContainText("It would start now with a time limit of");
  await app.act("ann", "hold");
  await expect(app.why()).toContainText("with the release button of Hands on");
  await app.addJob({ gpus: "0", vram: "8G" });
  await expect(app.region("Hands on")).toContainText("need a GPU");
  await expect(app.page.getByRole("main")).not.toContainText(/ --[a-z]|`rota /, {
    useInnerText: true,
  });
});
