// The page and `rota sim` give the same results.
import { readFileSync } from "node:fs";
import { expect, test } from "./support/playground";
import { scenariosIn, simulate } from "./support/rota";

async function expectShown(app, { metrics }) {
  await expect(app.metric("jobs")).toHaveText(metrics.jobs.toLocaleString("en"));
  await expect(app.metric("preemptions")).toHaveText(metrics.preemptions.toLocaleString("en"));
  const utilisation = `${(metrics.gpu_utilisation * 100).toFixed(1)}%`;
  await expect(app.metric("gpu_utilisation")).toHaveText(utilisation);
}

test("every scenario gives the bytes that rota sim prints", async ({ app }) => {
  await app.visit();
  for (const { name, path } of scenariosIn("../tests/scenarios")) {
    await test.step(name, async () => {
      const printed = simulate(path);
      await app.drop(`${name}.toml`, readFileSync(path, "utf8"));
      await expectShown(app, JSON.parse(printed));
      expect((await app.download("results")).text).toBe(printed);
    });
  }
});

test("every lesson gives the results of rota sim", async ({ app }) => {
  // The student's copy has no `expect` tables and no challenge, which would give answers away.
  const outcome = ({ expectations, challenge, ...rest }) => rest;
  await app.visit();
  for (const { name, path } of scenariosIn("lessons")) {
    await test.step(name, async () => {
      const printed = JSON.parse(simulate(path));
      await app.visit(`#lesson=${name}`);
      await expect(app.title()).toHaveText(printed.title);
      await app.predict();
      await expectShown(app, printed);
      expect(outcome(JSON.parse((await app.download("results")).text))).toEqual(outcome(printed));
    });
  }
});

test("a scenario downloaded after hands-on edits gives the same in rota sim", async ({ app }) => {
  await app.visit();
  const before = (await app.download("results")).text;
  await app.choose("pretrain");
  await app.act("ann", "hold", "30m");
  await app.addJob({ user: "dee", name: "mine", gpus: "1", runs: "20m" });
  await app.page.getByRole("combobox", { name: "Backfill" }).selectOption("none");
  await app.idle();

  const [scenario, results] = [await app.download("scenario"), await app.download("results")];
  for (const edit of ['do = "hold"', 'name = "mine"', 'backfill = "none"'])
    expect(scenario.text).toContain(edit);
  expect(results.text).not.toBe(before);
  expect(results.text).toBe(simulate(scenario.path));
});
