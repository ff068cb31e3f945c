// A course from the teacher's file to the marks, and the exercises.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, linkTo, test } from "./support/playground";
import { ROTA, WEB } from "./support/rota";

const PATH = join(WEB, "../examples/course/course.toml");
const COURSE = readFileSync(PATH, "utf8");
const WITHHELD = COURSE.replace("[course]\n", "[course]\nshow_answers = false\n");

function rota(...words: string[]) {
  const { stdout, stderr } = spawnSync(ROTA, ["sim", PATH, "--json", ...words], {
    encoding: "utf8",
  });
  if (!stdout) throw new Error(stderr);
  return JSON.parse(stdout);
}

/** The exercise at a step, counted from 1, as the teacher's command works it out. */
const exerciseOf = (student: string, nth: number) =>
  rota("--student", student).find(({ step }) => step === nth);
const minutes = ({ answer }) => `${answer / 60}m`;

const step = (app, nth: number) =>
  app
    .list("Steps")
    .locator("> li")
    .nth(nth - 1);
const pills = (app) => app.list("Steps").locator(".pill");
const solution = (within) => within.getByRole("region", { name: "Solution" });

async function enrol(app, name: string) {
  await app.page.getByLabel("Your name").fill(name);
  await app.page.getByLabel("Your name").press("Enter");
  await expect(app.region("Your progress")).toContainText(`You are ${name}`);
}

async function start(app, name: string, course = COURSE) {
  await app.visit(linkTo({ course }));
  await enrol(app, name);
}

async function unfold(app, nth: number) {
  const details = step(app, nth).locator("> details");
  if ((await details.getAttribute("open")) === null) await details.locator("> summary").click();
}

async function answer(app, nth: number, text: string) {
  await unfold(app, nth);
  await step(app, nth).getByLabel("Your answer").fill(text);
  await step(app, nth).getByLabel("Your answer").press("Enter");
}

async function setKnob(app, path: string, value: string) {
  const control = app.region("Challenge").locator(`[name="${path}"]`);
  await control.fill(value);
  await control.press("Enter");
  await app.idle();
}

async function solve(app, nth: number, path: string, value: string) {
  await step(app, nth).click();
  await app.predict();
  await setKnob(app, path, value);
  await app.button("Check").click();
  await expect(app.region("Challenge").getByRole("heading", { name: "Solved" })).toBeVisible();
}

const backToCourse = (app) => app.button("Back to the course").click();

test("a teacher's file becomes a link, and a student's download is marked as the page showed it", async ({
  app,
}) => {
  await app.visit();
  await app.drop("course.toml", `\ufeff${COURSE.replaceAll("\n", "\r\n")}`);
  await expect(app.title()).toHaveText("Scheduling, week 1");
  const link = await app.share();
  await app.page.evaluate(() => [localStorage, sessionStorage].map((storage) => storage.clear()));
  await app.follow(link);
  await expect(app.list("Steps").locator(".title")).toHaveText([
    /^Lesson /,
    "Exercise First come, first served",
    "Lesson Backfill and honest time limits",
    "Exercise EASY backfill",
    "Exercise EASY backfill",
    "Lesson Leave room for the demo",
    /^Lesson /,
    "Exercise Fair share",
  ]);
  await expect(app.button("Download answers")).toBeDisabled();
  await enrol(app, "Zoë Lee");

  const fifo = exerciseOf("zoë lee", 2);
  await answer(app, 2, minutes(fifo));
  await expect(solution(step(app, 2))).toContainText(fifo.conclusion);
  await expect(app.list("Step by step").getByRole("listitem")).toHaveText(
    fifo.steps.map((sentences) => sentences.join("")),
  );
  await answer(app, 4, "1m");
  await solve(app, 3, "jobs.eval.time", "2h");
  await backToCourse(app);
  // Playing on after solving a lesson does not unsolve it.
  await solve(app, 6, "jobs.sweep.gpus", "1");
  await setKnob(app, "jobs.sweep.gpus", "4");
  await app.button("Lessons").click();
  await step(app, 1).click();
  await app.predict();
  await app.page.goBack();
  await app.page.reload();

  await expect(pills(app)).toHaveText([
    "Started",
    "✓ Right",
    "✓ Solved",
    "✗ Not right",
    "Not started",
    "✓ Solved",
    "Not started",
    "Not started",
  ]);
  const { path } = await app.download("answers");
  const [student] = rota("--mark", dirname(path)).students;
  expect(student.name).toBe("Zoë Lee");
  expect(student.marks.map(({ outcome }) => outcome).join(" ")).toBe(
    "wrong right right wrong missing right missing missing",
  );
});

test("an answer stands once its solution is shown, and one without a unit is not taken", async ({
  app,
}) => {
  await start(app, "Ann");
  for (const unclear of ["2", "2h30", "soon"]) {
    await answer(app, 2, unclear);
    await expect(step(app, 2)).toContainText("Write a time with its units");
    await expect(solution(step(app, 2))).toBeHidden();
  }
  await answer(app, 2, "20 hours 5 min");
  await app.page.reload();
  await unfold(app, 2);
  await expect(solution(step(app, 2))).toContainText("You answered 20h5m.");
  await expect(step(app, 2).getByLabel("Your answer")).toHaveCount(0);
  await expect(app.region("Your progress")).toContainText("1 of 8 done");

  await app.button("Show it on the timeline").click();
  await expect(app.title()).toHaveText("First come, first served: an exercise");
  await app.page.goBack();
  await expect(solution(step(app, 2))).toBeVisible();
});

test("each name has its own numbers and answers", async ({ app }) => {
  await start(app, "Ann");
  await answer(app, 4, minutes(exerciseOf("Ann", 4)));
  const rename = async (name: string) => {
    await app.expand("You are");
    await enrol(app, name);
    await unfold(app, 4);
  };
  await rename("Bo");
  await expect(pills(app).nth(3)).toHaveText("Not started");
  await expect(step(app, 4).getByRole("row")).toHaveText(
    exerciseOf("Bo", 4).jobs.map((cells) => cells.join("")),
  );
  await rename("ANN");
  await expect(pills(app).nth(3)).toHaveText("✓ Right");
});

test("a course can withhold its solutions, and then an answer can be changed", async ({ app }) => {
  await start(app, "Ann", WITHHELD);
  await answer(app, 2, "1m");
  await expect(pills(app).nth(1)).toHaveText("Answered");
  await answer(app, 2, minutes(exerciseOf("Ann", 2)));
  await expect(pills(app).nth(1)).toHaveText("Answered");
  await expect(solution(app.page)).toHaveCount(0);
  expect(rota("--mark", (await app.download("answers")).path).students[0].score).toBe(1);
});

test("answers outlast a new version of the course, and move to another browser", async ({
  app,
}) => {
  await start(app, "Ann");
  await answer(app, 2, minutes(exerciseOf("Ann", 2)));
  await solve(app, 6, "jobs.sweep.gpus", "1");
  await backToCourse(app);
  await expect(app.region("Your progress")).toContainText("2 of 8 done");
  const revised = COURSE.replace("Bo's demo", "The demo").replace(
    "[[course.steps]]",
    '[[course.steps]]\nexercise = "caps"\n\n[[course.steps]]',
  );
  await app.follow(linkTo({ course: revised }));
  await expect(app.region("Your progress")).toContainText("2 of 9 done");
  const { text } = await app.download("answers");

  await app.page.evaluate(() => [localStorage, sessionStorage].map((storage) => storage.clear()));
  await app.follow("");
  await app.drop("answers (1).json", text);
  await expect(app.alert()).toContainText("Open that course first");
  await app.follow(linkTo({ course: revised }));
  await app.drop("answers.json", text.slice(0, 200));
  await expect(app.alert()).toContainText("damaged");
  await app.drop("answers (1).json", text);
  await expect(app.region("Your progress")).toContainText("You are Ann");
  await expect(app.region("Your progress")).toContainText("2 of 9 done");

  await app.button("← All lessons").click();
  await expect(app.title()).toHaveText("Lessons");
  await app.button("Scheduling, week 1").click();
  await expect(app.region("Your progress")).toContainText("2 of 9 done");
});

test("a student is told when the browser does not keep their answers", async ({ app }) => {
  await app.page.addInitScript(() => {
    Storage.prototype.setItem = () => {
      throw new DOMException("full", "QuotaExceededError");
    };
  });
  await start(app, "Ann");
  await answer(app, 2, minutes(exerciseOf("Ann", 2)));
  await expect(app.region("Your progress")).toContainText("not saving your answers");
  expect(rota("--mark", (await app.download("answers")).path).students[0].score).toBe(1);
});

test("a faulty course is refused at its line", async ({ app }) => {
  await app.visit();
  for (const [right, wrong] of [
    ['"head-of-line"', '"head-of-lines"'],
    ["jobs.sweep.gpus", "jobs.swep.gpus"],
    ['lesson = "backfill"', 'file = "mine.toml"'],
  ]) {
    const faulty = COURSE.replace(right, wrong);
    await app.drop("course.toml", faulty);
    const line = 1 + faulty.split("\n").findIndex((line) => line.includes(wrong));
    await expect(app.alert()).toContainText(`Line ${line}: `);
  }
  await expect(app.alert()).toContainText("--save");
});

test("the catalogue's exercises follow their seed", async ({ app }) => {
  await app.visit();
  await app.button("Lessons").click();
  await app.expand("EASY backfill");
  const jobs = app.list("Exercises").getByRole("table");
  const seed = app.page.getByLabel("Seed").filter({ visible: true });
  const jobsOf = async (value: string) => {
    const before = await jobs.textContent();
    await seed.fill(value);
    await seed.press("Enter");
    await expect(jobs).not.toHaveText(before);
    return jobs.textContent();
  };
  const first = await jobsOf("-7");
  await jobsOf("-8");
  expect(await jobsOf("-7")).toBe(first);
  await app.page.getByLabel("Your answer").fill("1m");
  await app.button("Answer").click();
  await expect(solution(app.page)).toContainText("Without backfill, it would start at");
});

test("neither the catalogue nor a course fetches Lua", async ({ app, context }) => {
  const fetched: string[] = [];
  context.on("request", (request) => fetched.push(request.url()));
  await app.visit();
  await app.button("Lessons").click();
  await expect(app.page.locator('.catalogue [href="#lesson=policy"]')).toContainText("notebook");
  await expect(app.list("Exercises")).toBeVisible();
  await start(app, "Ann", `${COURSE}\n[[course.steps]]\nlesson = "policy"\n`);
  await expect(app.region("Your progress")).toContainText("0 of 9 done");
  expect(fetched.filter((address) => address.includes("lua"))).toEqual([]);
});

test("where answers can be changed, the one in the field is handed in", async ({ app }) => {
  await start(app, "Ann", WITHHELD);
  await answer(app, 2, "1m");
  await step(app, 2)
    .getByLabel("Your answer")
    .fill(minutes(exerciseOf("Ann", 2)));
  expect(rota("--mark", (await app.download("answers")).path).students[0].score).toBe(1);
});

test("a solved lesson keeps its solution when the teacher mends its wording", async ({ app }) => {
  await start(app, "Ann");
  await solve(app, 6, "jobs.sweep.gpus", "1");
  await app.follow(linkTo({ course: COURSE.replace("six hours", "6 hours") }));
  await expect(pills(app).nth(5)).toHaveText("✓ Solved");
  await step(app, 6).click();
  await app.predict();
  await expect(app.region("Challenge").locator('[name="jobs.sweep.gpus"]')).toHaveValue("1");
});

test("Back leads from one course to the one before", async ({ app, page }) => {
  for (const title of ["One", "Two"]) {
    await app.visit(linkTo({ course: COURSE.replace("Scheduling, week 1", title) }));
    await expect(app.title()).toHaveText(title);
  }
  await page.goBack();
  await expect(app.title()).toHaveText("One");
});
