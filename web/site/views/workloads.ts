// Where a scenario comes from: the generator, a file, or the opening example.
import type { PresetView } from "../api";
import { button, card, field, fill, form, h, input } from "../dom";
import { ask, work } from "../engine";
import { forgetLink } from "../history";
import { open } from "../scenario";
import { state, watch } from "../store";
import { attempt, showError, task } from "../tasks";
import { fileOpener } from "./files";
import { labForm } from "./lab";

function presetChoice({ name, about }: PresetView, index: number): HTMLElement {
  const radio = input({ type: "radio", name: "preset", value: name, checked: index === 0 });
  return h(
    "label",
    { class: "choice" },
    radio,
    h("span", {}, h("strong", {}, name), h("small", {}, about)),
  );
}

/** The card, and its action. Without `rules`, the jobs are made for a made-up lab. */
function generator(): [HTMLElement, (rules?: string) => Promise<void>] {
  const presets = h("fieldset", { "aria-label": "Preset" });
  const seed = input({ type: "number", value: 1, min: 0, max: 2 ** 32 - 1, required: true });
  const jobs = input({ type: "number", value: 200, min: 1, max: 200_000, required: true });
  const generate = async (rules?: string) => {
    if (!element.reportValidity()) return;
    const preset = String(new FormData(element).get("preset"));
    await open(await work("generate", [preset, seed.valueAsNumber, jobs.valueAsNumber, rules]));
    forgetLink();
  };
  const element = form(
    { class: "stack" },
    () => attempt("No workload was generated.", () => task("Generating", () => generate())),
    presets,
    h(
      "div",
      { class: "row bottom fields" },
      field("Seed", seed),
      field("Number of jobs", jobs),
      h("button", { class: "primary" }, "Generate"),
    ),
  );
  watch(["view"], () => {
    if (state.view !== "workloads" || presets.hasChildNodes()) return;
    ask("presets").then(
      (json) => fill(presets, ...JSON.parse(json).map(presetChoice)),
      (error) => showError("The presets did not load.", error),
    );
  });
  const about =
    "The same preset, seed and size always give the same jobs. To run them on your own machines, describe your lab below.";
  return [card("Generate a lab", "", h("p", { class: "muted" }, about), element), generate];
}

export function workloads(welcome: string): HTMLElement {
  const example = button("Open the small example", () =>
    attempt("The example did not open.", () => open(welcome)),
  );
  const [presets, generate] = generator();
  return h(
    "div",
    { class: "stack" },
    h("h1", {}, "Workloads"),
    h(
      "p",
      { class: "lead" },
      "Make up a lab, or bring your own. Files are read in this browser and never uploaded.",
    ),
    h("div", { class: "pair" }, presets, fileOpener()),
    labForm(generate, welcome),
    h("div", {}, example),
  );
}
