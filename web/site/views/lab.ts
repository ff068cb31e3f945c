// The form that describes a lab, and what can be done with that lab.
import { download } from "../bytes";
import { button, card, h } from "../dom";
import { ask } from "../engine";
import { go } from "../history";
import {
  type Lab,
  labOf,
  othersOf,
  rulesOf,
  STORAGE_KEY,
  savedLab,
  saveLab,
  withLab,
} from "../lab";
import { rewrite } from "../scenario";
import { state, watch } from "../store";
import { attempt, describe, task } from "../tasks";
import { labFields } from "./lab-fields";

const EMPTY = '[nodes.ws1]\ngpus = [{ type = "rtx3090", vram = "24G", count = 2 }]\n';
const NOT_KEPT = "This browser does not keep the form. Download it before you leave the page.";

const MOVED_ON =
  "The open scenario has other rules than those that this form started from. Running its jobs here replaces its machines, groups, owners and caps.";

/**
 * `generate` makes the chosen preset's jobs for these rules, and opens them. The rules of `example`
 * are for teaching, so no lab starts from them unasked.
 */
export function labForm(generate: (rules: string) => Promise<void>, example: string): HTMLElement {
  const fields = h("div", { class: "pair" });
  const status = h("p", { class: "bad", role: "status" });
  const origin = h("p", { class: "muted" });
  const text = h("pre");
  let lab: Lab;
  /** The form follows the scenario that is open, unless it has typing that has not been run. */
  let isOwn = false;
  let isKept = true;
  let checks = 0;

  async function check(): Promise<void> {
    const turn = ++checks;
    const [rules, fault] = await rulesOf(lab).then(
      (rules) => [rules, isKept ? "" : NOT_KEPT],
      (error) => ["", describe(error)],
    );
    const [others, open] = await Promise.all([othersOf(lab), startingRules()]);
    if (turn !== checks) return;
    const carried = others.length > 0 && `These rules also have ${others.join(", ")}.`;
    origin.textContent = [carried, isOwn && open !== lab.base && MOVED_ON]
      .filter(Boolean)
      .join(" ");
    text.textContent = rules ?? "";
    status.textContent = fault ?? "";
  }

  function changed(): void {
    isOwn = true;
    isKept = saveLab(lab);
    check();
  }

  function show(shown: Lab): void {
    lab = shown;
    const reshaped = (focus: string) => {
      fields.replaceChildren(...labFields(lab, reshaped));
      fields.querySelector<HTMLElement>(`[data-key="${focus}"]`)?.focus();
      changed();
    };
    fields.replaceChildren(...labFields(lab, reshaped));
    check();
  }

  const openRules = async () => (state.lesson ? EMPTY : ask("rulesOf", state.scenario));
  const startingRules = async () => (state.scenario === example ? EMPTY : openRules());
  async function follow(): Promise<void> {
    const saved = savedLab();
    if (saved && JSON.stringify(saved) !== JSON.stringify(lab) && isKept) show(saved);
    isOwn ||= saved !== null;
    if (isOwn) return check();
    const open = await labOf(await startingRules());
    if (!isOwn) show(open);
  }

  function letGo(): void {
    if (isKept) localStorage.removeItem(STORAGE_KEY);
    isOwn = false;
  }

  const startOver = (label: string, rules: () => Promise<string>) => {
    const start = async () => {
      if (isOwn && !confirm("Replace what you have typed in this form?")) return;
      show(await labOf(await rules()));
      letGo();
    };
    return button(label, () => attempt("The form was not replaced.", start), { class: "link" });
  };
  const action = (label: string, failure: string, act: (rules: string) => unknown, kind = "") => {
    const run = () => task(label, async () => act(await rulesOf(lab)));
    return button(label, () => attempt(failure, run), { class: kind });
  };
  const move = action("Run the present jobs on it", "The jobs were not moved.", async () => {
    await rewrite(await withLab(state.scenario, lab));
    letGo();
    go("timeline");
  });
  const runPreset = async (rules: string) => {
    const before = state.key;
    await generate(rules);
    if (state.key !== before) letGo();
  };

  fields.addEventListener("input", changed);
  addEventListener("storage", ({ key }) => key === STORAGE_KEY && follow());
  watch(["view", "scenario"], () => {
    move.hidden = state.lesson !== null;
    if (state.view === "workloads" && state.overview) attempt("The form did not load.", follow);
  });
  return card(
    "Describe your lab",
    "lab",
    h(
      "div",
      { class: "row" },
      startOver("Start from the open scenario", openRules),
      startOver("Start from one machine", async () => EMPTY),
    ),
    fields,
    origin,
    status,
    h(
      "div",
      { class: "row" },
      action("Run the chosen preset on it", "No workload was generated.", runPreset, "primary"),
      move,
      action("Download rota.toml", "Nothing was downloaded.", (rules) =>
        download("rota.toml", rules),
      ),
    ),
    h("details", {}, h("summary", {}, "As rota.toml"), text),
  );
}
