// Every lesson, from its prediction to its challenge, through the page's own controls.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "./support/playground";
import { scenariosIn, WEB } from "./support/rota";

const read = (path) => readFileSync(join(WEB, path), "utf8");
const SOLUTIONS = JSON.parse(read("tests/solutions.json"));

async function setKnob(app, { path, value }) {
  const control = app.region("Challenge").locator(`[name="${path}"]`);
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
  await expect(app.region("Challenge").getByRole("status").getByRole("heading")).toHaveText(
    verdict,
  );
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

test("a change that the challenge does not allow is objected to", async ({ app }) => {
  await app.visit("#lesson=head-of-line");
  await app.predict();
  await app.seek("15m");
  await app.choose("big");
  await app.act("bo", "cancel");
  await expectVerdict(app, [], "Not yet");
  await expect(app.region("Challenge")).toContainText("Objection");
});

test("the manual's lesson file can be dropped, sent as a link and solved", async ({ app }) => {
  await app.visit();
  await app.drop("mine.toml", read("../docs/lessons.md").match(/```toml\n(.*?)```/s)[1]);
  await app.follow(await app.share());
  await expect(app.title()).toHaveText("An honest limit");
  await app.predict(1);
  await expect(app.region("Answer")).toContainText("Right");
  await expectVerdict(app, [{ kind: "set", path: "jobs.test.time", value: "30m" }], "Solved");
});

test("Lua is fetched only for a policy, and an edit runs its cases and the timeline", async ({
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
