// Every lesson, from its prediction to its challenge, through the page's own controls.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { inflateSync } from "node:zlib";
import { expect, linkTo, Playground, test } from "./support/playground";
import { scenariosIn, simulate, WEB } from "./support/rota";

const read = (path) => readFileSync(join(WEB, path), "utf8");
const SOLUTIONS = JSON.parse(read("tests/solutions.json"));
const MANUALS_LESSON = read("../docs/lessons.md").match(/```toml\n(.*?)```/s)[1];

const knob = (app, path) => app.region("Challenge").locator(`[name="${path}"]`);
const verdictOf = (app) => app.region("Challenge").getByRole("status");

async function begin(app, name) {
  await app.visit(`#lesson=${name}`);
  await app.predict();
}

async function setKnob(app, { path, value }) {
  const control = knob(app, path);
  if (await control.evaluate(({ tagName }) => tagName === "SELECT"))
    return control.selectOption(value);
  await control.fill(value);
  await control.press("Enter");
}

async function perform(app, edit) {
  if (edit.kind === "script") {
    await app.type(edit.value, "Submit policy");
    return expect.poll(async () => (await app.download("scenario")).text).toContain(edit.value);
  }
  if (edit.kind === "set") return setKnob(app, edit);
  await app.seek(`${edit.at}s`);
  if (edit.kind === "job") return app.addJob(edit.values);
  const [, name, copy = 1] = edit.job.match(/^(.*?)(?:\[(\d+)\])?$/);
  await app.choose(name, copy - 1);
  await app.act(edit.user, edit.do, edit.for);
}

async function expectVerdict(app, edits, verdict) {
  for (const edit of edits) {
    await perform(app, edit);
    await app.idle();
  }
  await expect(app.alert()).toBeEmpty();
  await app.button("Check").click();
  await expect(verdictOf(app).getByRole("heading")).toHaveText(verdict);
}

for (const { name } of scenariosIn("lessons")) {
  test(`${name}: a wrong answer fails and the right one solves it`, async ({ app }) => {
    await app.visit(`#lesson=${name}`);
    await app.predict();
    await expectVerdict(app, [], "Not yet");
    await expectVerdict(app, SOLUTIONS[name].wrong, "Not yet");
    if (await app.button("Reset").isEnabled()) await app.button("Reset").click();
    await app.idle();
    await expectVerdict(app, SOLUTIONS[name].right, "Solved");
    await app.button("Lessons").click();
    await expect(app.page.locator(`.catalogue [href="#lesson=${name}"]`)).toContainText("Solved");
  });
}

test("nothing of the answer shows before the prediction", async ({ app }) => {
  await app.visit("#lesson=head-of-line");
  for (const hidden of ["Timeline", "Results", "Answer", "Challenge"])
    await expect(app.region(hidden)).toBeHidden();
  await app.button("Compare").click();
  await expect(app.region("Predict first")).toBeVisible();
  await app.button("Back to the lesson").click();
  await app.predict(0);
  await expect(app.region("Answer")).toContainText("Not quite");
  await expect(app.region("Timeline")).toBeVisible();
});

test("a change that is not allowed is named in words, and can be taken back", async ({ app }) => {
  await begin(app, "head-of-line");
  await app.seek("15m");
  await app.choose("big");
  await app.act("bo", "cancel");
  await app.addJob({ name: "mine" });
  await app.act("bo", "hold");
  await expectVerdict(app, SOLUTIONS["head-of-line"].right, "Not yet");
  await expect(verdictOf(app)).toContainText(
    "At 15m, bo cancels big. The challenge allows no actions on jobs. Take it back.",
  );
  await expect(verdictOf(app)).toContainText("You added the job mine.");
  await expect(verdictOf(app)).not.toContainText(/jobs\.mine|line \d/i);
  for (const change of ["You added the job mine", "cancels big"]) {
    const row = app.list("What you did").getByRole("listitem").filter({ hasText: change });
    await row.getByRole("button", { name: "Take back" }).click();
    await app.idle();
  }
  await expectVerdict(app, [], "Solved");
});

test("a refused action does not block the right answer", async ({ app }) => {
  await begin(app, "fragmentation");
  const [right] = SOLUTIONS.fragmentation.right;
  await expectVerdict(app, [{ ...right, user: "ann" }], "Not yet");
  await expect(app.list("What you did")).toContainText("refuses, so it does not count");
  await expectVerdict(app, [right], "Solved");
});

test("Check judges typed text, whether or not it has run", async ({ app }) => {
  await begin(app, "policy");
  const { right, wrong } = SOLUTIONS.policy;
  for (const [script, verdict] of [
    [right[0].value, "Solved"],
    [wrong[0].value, "Not met: Every case"],
    [right[0].value, "Solved"],
    [right[0].value.replace("= 120", "= = 120"), "under Submit policy cannot run. Line 3"],
  ]) {
    await app.type(script, "Submit policy");
    await expect(verdictOf(app)).toBeEmpty();
    await app.button("Check").click();
    await expect(verdictOf(app)).toContainText(verdict);
  }
  await app.button("Undo").click();
  await expectVerdict(app, [], "Solved");
  await app.type("[[jobs");
  await expectVerdict(app, [], "Not yet");
  await expect(verdictOf(app)).toContainText("under Scenario TOML cannot run");
});

test("Check judges a control's value, and a bad one is explained beside it", async ({ app }) => {
  await begin(app, "backfill");
  const limit = knob(app, "jobs.eval.time");
  await limit.fill("2h");
  // A tap on a phone may leave the focus in the field, so that it reports no change.
  await app.button("Check").dispatchEvent("click");
  await expect(verdictOf(app)).toContainText("Solved");
  await limit.fill("soon");
  await expectVerdict(app, [], "Not yet");
  await expect(limit).toHaveValue("soon");
  await expect(verdictOf(app)).toContainText("The time limit for job eval was not set.");
  await expect(app.region("Challenge")).toContainText("“soon” is not a duration");
  await expect(app.region("Challenge")).not.toContainText(/line \d/i);
  await app.button("Go back to 2h").click();
  await expectVerdict(app, [], "Solved");

  await app.addJob({ time: "soon" });
  await expect(app.alert()).toContainText("soon");
  await expect(app.alert()).not.toContainText(/line \d/i);
});

test("Undo stays in the lesson, and reopening it keeps the work @firefox", async ({
  app,
  page,
}) => {
  await app.visit();
  await page.getByRole("link", { name: "Start the first lesson" }).click();
  await app.predict();
  await expect(app.button("Undo")).toBeDisabled();
  await expectVerdict(app, SOLUTIONS["head-of-line"].right, "Solved");
  for (const name of ["caps", "head-of-line"]) {
    await app.button("Lessons").click();
    await page.locator(`.catalogue [href="#lesson=${name}"]`).click();
    await app.idle();
  }
  await expect(knob(app, "scheduler.backfill")).toHaveValue("easy");
  await app.follow("#lesson=head-of-line");
  await expectVerdict(app, [], "Solved");
  await app.button("Undo").click();
  await expect(knob(app, "scheduler.backfill")).toHaveValue("none");
  await expect(app.button("Undo")).toBeDisabled();
  await expect(app.title()).toHaveText("Head-of-line blocking");
});

/** The page of someone else, who has no saved work. */
async function elsewhere(browser, address) {
  const other = new Playground(await browser.newPage());
  await other.visit(address);
  return other;
}

test("Share sends a solved lesson unsolved, unless one adds one's work @firefox", async ({
  app,
  page,
  browser,
}) => {
  await begin(app, "caps");
  await expectVerdict(app, SOLUTIONS.caps.right, "Solved");
  expect(await app.share()).toMatch(/#lesson=caps$/);

  await app.drop("mine.toml", MANUALS_LESSON);
  await app.predict(1);
  await expectVerdict(app, [{ kind: "set", path: "jobs.test.time", value: "30m" }], "Solved");
  await app.button("Share").click();
  const link = page.getByRole("dialog").getByLabel("Link");
  const unsolved = await link.inputValue();
  await page.getByLabel("Add my prediction and my changes").check();
  await expect(link).not.toHaveValue(unsolved);
  const withWork = await link.inputValue();
  await app.button("Close").click();
  expect(await app.share()).toBe(unsolved);

  const student = await elsewhere(browser, unsolved);
  await student.predict();
  await expect(knob(student, "jobs.test.time")).toHaveValue("8h");
  await student.follow(withWork);
  await expectVerdict(student, [], "Solved");
  await student.page.close();
});

test("a lesson that is written into a lab's text is shared as a lesson", async ({ app }) => {
  await app.open(MANUALS_LESSON);
  await app.follow(await app.share());
  await expect(app.button("Show what happens")).toBeVisible();
});

for (const name of ["backfill", "policy"]) {
  test(`${name}: a download is the lesson with the work in it`, async ({ app, browser }) => {
    await begin(app, name);
    const untouched = await app.download("scenario");
    expect(untouched.text).toContain("[lesson.challenge]");
    expect(untouched.text).not.toContain("start = ");
    await expectVerdict(app, SOLUTIONS[name].right, "Solved");
    const { path, text } = await app.download("scenario");
    expect(simulate(path)).toBe((await app.download("results")).text);

    const other = await elsewhere(browser, "");
    await other.drop("scenario.toml", text);
    await other.predict();
    await expectVerdict(other, [], "Solved");
    const link = await other.share();
    await other.button("Reset").click();
    await expectVerdict(other, [], "Not yet");
    await other.page.close();
    const sent = JSON.parse(inflateSync(Buffer.from(link.split("#s=")[1], "base64url")).toString());
    expect(sent).toEqual({ lessonFile: untouched.text });
  });
}

test("a faulty lesson is refused as a file, as a link and as typed text", async ({ app }) => {
  await app.visit();
  for (const [from, to, saying] of [
    ['"jobs.test.time"', '"jobs.test.tiem"', "is no setting"],
    ["may_change =", 'may_do = ["hold"]\nas = ["anne"]\nmay_change =', "no user `anne`"],
    ['job = "test"', 'job = "test", user = "bo"', "matches no job"],
    ['end_by = "1h"', 'end_by = "9h"', "solved before anything is changed"],
  ]) {
    const lessonFile = MANUALS_LESSON.replace(from, to);
    await app.drop("mine.toml", lessonFile);
    await expect(app.alert()).toContainText(saying);
    await app.follow(linkTo({ lessonFile }));
    await expect(app.alert()).toContainText(saying);
    await expect(app.button("Show what happens")).toBeHidden();
    await app.type(lessonFile);
    await expect(app.page.locator(".cm-line.fault")).toHaveAttribute("data-fault", RegExp(saying));
    await app.button("Undo").click();
  }
});

test("the manual's lesson file can be dropped, sent as a link and solved", async ({ app }) => {
  await app.visit();
  await app.drop("mine.toml", MANUALS_LESSON);
  await app.follow(await app.share());
  await expect(app.title()).toHaveText("An honest limit");
  await app.predict(1);
  await expect(app.region("Answer")).toContainText("Right");
  await expectVerdict(app, [{ kind: "set", path: "jobs.test.time", value: "30m" }], "Solved");
});

test("Lua is fetched only for a policy, and an edit runs its cases and the timeline @firefox", async ({
  app,
  context,
}) => {
  const fetched: string[] = [];
  context.on("request", (request) => fetched.push(request.url()));
  await app.visit("#lesson=caps");
  await app.predict();
  expect(fetched.filter((address) => address.includes("lua"))).toEqual([]);

  await app.visit("#lesson=policy");
  await app.predict();
  await expect(app.metric("makespan")).toHaveText("18h");
  const script = SOLUTIONS.policy.wrong[0].value;
  await app.type(script, "Submit policy");
  await expect(app.list("Cases")).toContainText("expected time_limit = 30, but got 120");
  await expect(app.metric("makespan")).toHaveText("4h");
  await app.type(script.replace("= 120", "= = 120"), "Submit policy");
  await expect(app.page.locator(".cm-line.fault")).toContainText("= = 120");
  await app.type(script.replace("if true", "while true do end if true"), "Submit policy");
  await expect(app.list("Refused jobs")).toContainText("policy:2: it ran");
});

test("a student acts as whoever the task says that they are", async ({ app, page }) => {
  await app.visit("#lesson=fragmentation");
  await app.predict();
  await expect(page.getByLabel("Act as")).toHaveValue("pat");
});
