// Runs side B of the comparison, whenever it is on screen and out of date.
import type { Compared, Edit } from "./api";
import * as engine from "./engine";
import { predicting, state, update, watch } from "./store";
import { showError, task } from "./tasks";

let pending: Edit[] = [];

/** Null rules are the scenario's own. */
function compare(rules: string | null, edits: Edit[]): Promise<void> {
  const { overview, scenario } = state;
  pending = edits;
  return task("Comparing", async (progress) => {
    try {
      const original = rules ?? (await engine.ask("rulesOf", scenario));
      if (overview !== state.overview) return;
      const { text, json } = await engine.compare(original, edits, progress);
      if (overview !== state.overview) return;
      const compared: Compared = JSON.parse(json);
      const own = rules === null && edits.length === 0;
      update({ rules: own ? null : text, compared: { ...compared, rules: text } });
    } finally {
      if (pending === edits) pending = [];
    }
  });
}

export const rewriteRules = (rules: string | null) => compare(rules, []);
export const editRules = (edit: Edit) => compare(state.rules, [...pending, edit]);

export function followComparison(): void {
  watch(["view", "overview", "guess"], () => {
    if (state.view !== "compare" || !state.overview || state.compared || predicting()) return;
    rewriteRules(state.rules).catch((error) => showError("Rules B did not run.", error));
  });
}
