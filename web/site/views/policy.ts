// A scenario's submit policy: its script, which runs as it is typed, and its cases.
import type { Overview } from "../api";
import { fill, h } from "../dom";
import { Failure } from "../engine";
import { edit } from "../scenario";
import { state, watch } from "../store";
import { explained } from "../terms";
import { editor } from "./editor";

/** The module gives the line in the scenario, and the script's own within its message. */
async function apply(script: string): Promise<void> {
  try {
    await edit({ kind: "set", path: "policy.source", value: script.trim() ? script : "\n" });
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    const [, line, message] = error.message.match(/policy:(\d+): (.*)/s) ?? [];
    throw new Failure({ message: message ?? error.message, line: line ? Number(line) : null });
  }
}

function row({ name, differences }: Overview["cases"][number]): HTMLElement {
  const passes = differences.length === 0;
  const mark = h("strong", { class: passes ? "good" : "bad" }, passes ? "✓ Passes: " : "✗ Fails: ");
  return h("li", {}, mark, name, ...differences.map((text) => h("div", { class: "muted" }, text)));
}

export function policyPanel(): HTMLElement {
  const script = () => state.overview?.policy ?? "";
  const element = editor("Submit policy", ["overview"], script, apply, "policy");
  const cases = h("ul", { class: "stack tight cases", "aria-label": "Cases" });
  const about =
    "This Lua script sees each job as job_desc, may change it, and returns slurm.SUCCESS to accept it. Its cases are below.";
  element.querySelector("summary")?.after(h("p", { class: "muted" }, ...explained(about)));
  element.append(cases);
  element.hidden = true;
  watch(["overview"], () => {
    const shown = typeof state.overview?.policy === "string";
    // Opening the panel fetches the editor, which a scenario without a policy does not need.
    if (shown === element.hidden) element.open = shown;
    element.hidden = !shown;
    fill(cases, ...(state.overview?.cases.map(row) ?? []));
  });
  return element;
}
