// The form that describes a lab.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, TWO_JOBS, test } from "./support/playground";
import { ROTA, simulate } from "./support/rota";

const part = (app, name) => app.region("Describe your lab").getByRole("group", { name });
const fault = (app) => app.region("Describe your lab").getByRole("status");

async function type(place, values) {
  for (const [label, value] of Object.entries(values))
    await place.getByLabel(label, { exact: true }).last().fill(value);
}

async function openForm(app, scenario) {
  await app.open(scenario);
  await app.button("Workloads").click();
  await expect(part(app, "Machine 1")).toBeVisible();
}

test("a preset's jobs run on a lab that was typed into the form", async ({ app }) => {
  await openForm(app, TWO_JOBS);
  await type(part(app, "Machine 1"), { Name: "big", Cards: "4", "Memory of each": "80" });
  await app.button("Add a machine").click();
  await type(part(app, "Machine 2"), { Name: "desk[1-2]", Memory: "96" });
  await app.button("Add a group").click();
  await type(part(app, "Group 1"), { Name: "optics", People: "mia, noor;olu" });
  await app.button("Add an owner").click();
  await type(part(app, "Owner 1"), { "These cards, from 0": "0, 1" });
  await type(app.region("Caps"), { "GPUs for a person": "2", "Longest job": "12" });
  await part(app, "Machine 1").getByLabel("Name").fill("atlas");
  await expect(part(app, "Owner 1").getByLabel("Machine")).toHaveValue("atlas");

  const rules = await app.download("rota.toml");
  for (const line of [
    'gpus = [{ type = "a100", vram = "80G", count = 4 }]',
    '[nodes."desk[1-2]"]',
    'mem = "96G"',
    'users = ["mia", "noor", "olu"]',
    '[[owners]]\naccount = "optics"\nnode = "atlas"\ngpus = [0, 1]',
    "per_user = { gpus = 2 }",
    'per_job = { time = "12h" }',
  ])
    expect(rules.text).toContain(line);
  execFileSync(ROTA, ["config", "check", rules.path], { stdio: "pipe" });

  await app.button("Run the chosen preset on it").click();
  await expect(app.metric("jobs")).toHaveText("200");
  await expect(app.list("Users").getByRole("listitem")).toHaveCount(3);
  const scenario = await app.download("scenario");
  const words = ["sim", "--generate", "lab", "--seed", "1", "--jobs", "200", "--lab", rules.path];
  const saved = test.info().outputPath("generated.toml");
  execFileSync(ROTA, [...words, "--save", saved], { stdio: "pipe" });
  expect(readFileSync(saved, "utf8")).toBe(scenario.text);
  expect(JSON.parse(simulate(scenario.path)).jobs.filter(({ start }) => start === null)).toEqual(
    [],
  );
});

test("the present jobs move to the lab, and what the form does not show stays", async ({ app }) => {
  const text = TWO_JOBS.replace("[nodes.ws1]", '# In room 2.\n[nodes.ws1]\nfeatures = ["nvme"]');
  await openForm(app, text);
  await type(part(app, "Machine 1"), { Cards: "2" });
  await app.button("Run the present jobs on it").click();
  await expect(app.metric("makespan")).toHaveText("1h");
  expect((await app.download("scenario")).text).toBe(text.replace("count = 1", "count = 2"));
  await app.button("Undo").click();
  await expect(app.metric("makespan")).toHaveText("2h");
});

test("a mistake is named by its place in the form, and outlasts a reload", async ({
  app,
  page,
}) => {
  await openForm(app, TWO_JOBS);
  await app.button("Add a machine").click();
  await type(part(app, "Machine 2"), { Name: "ws1" });
  await expect(fault(app)).toHaveText("Two machines are called “ws1”.");
  await type(part(app, "Machine 2"), { Name: "desk", "Memory of each": 'lots"' });
  await expect(fault(app)).toHaveText(/^Machine desk: .*lots/);
  await app.button("Run the chosen preset on it").click();
  await expect(app.alert()).toContainText("Machine desk");
  await expect(app.alert()).not.toContainText(/line \d/i);

  await page.reload();
  await expect(part(app, "Machine 2").getByLabel("Memory of each")).toHaveValue('lots"');
  await part(app, "Machine 2").getByRole("button", { name: "Remove this machine" }).click();
  await app.button("Add an owner").click();
  await type(part(app, "Owner 1"), { Group: "nobody" });
  await expect(fault(app)).toHaveText(/^Owner 1: .*nobody/);
});

test("once it has been run, the form follows the scenario again", async ({ app, page }) => {
  await openForm(app, TWO_JOBS);
  await expect(app.region("Describe your lab")).toContainText("also have order = fifo.");
  await type(part(app, "Machine 1"), { Cards: "2" });
  await app.button("Run the present jobs on it").click();
  await page.getByRole("combobox", { name: "Order" }).selectOption("fairshare");
  await app.idle();
  await app.button("Workloads").click();
  await expect(app.region("Describe your lab")).toContainText("also have order = fairshare.");
  expect((await app.download("rota.toml")).text).toMatch(/"fairshare".*count = 2/s);
});

test("a lab gets none of the opening example's rules unasked", async ({ app }) => {
  await app.visit();
  await app.button("Workloads").click();
  await type(part(app, "Machine 1"), { Name: "mine" });
  expect((await app.download("rota.toml")).text).not.toMatch(/scheduler|optics/);
});

test("a change from the form reaches text that has a typo", async ({ app, page }) => {
  await app.open(TWO_JOBS);
  await app.type(TWO_JOBS.replace('user = "bo"', 'usr = "bo"'));
  await expect(page.locator(".cm-line.fault")).toBeVisible();
  await app.button("Workloads").click();
  await type(part(app, "Machine 1"), { Cards: "2" });
  await app.button("Run the present jobs on it").click();
  await expect(page.getByRole("textbox", { name: "Scenario TOML" })).toContainText(
    /count = 2.*usr/s,
  );
});
