// Runs side B of the comparison, whenever it is on screen and out of date.
import type { Edit, RulesB } from "./api";
import { without } from "./drafts";
import * as engine from "./engine";
import { merge } from "./splice";
import { type OtherRules, predicting, type State, state, update, watch } from "./store";
import { showError, task } from "./tasks";

/** Rules that differ from rules A in nothing. */
const COPY: OtherRules = { base: "", text: "" };
let pending: Edit[] = [];

/** Carries a change of rules B into typing that has not run, which would otherwise take it back. */
function carried(sideB: RulesB): Partial<State> {
  const typed = state.drafts.rules;
  if (typed === undefined || !state.sideB) return { sideB };
  const rules = merge(state.sideB.text, sideB.text, typed);
  if (rules !== null) return { sideB, drafts: { ...state.drafts, rules } };
  const text = "That change is not in the text that you typed for rules B.";
  const details = ["Your typing is kept. Once its error is mended, check the list of differences."];
  return { sideB, notice: { kind: "info", text, details } };
}

function compare(rules: OtherRules, edits: Edit[], patchFor: (sideB: RulesB) => Partial<State>) {
  const { overview, scenario } = state;
  pending = edits;
  return task("Comparing", async (progress) => {
    try {
      const { sideB, json } = await engine.compare(scenario, rules, edits, progress);
      if (overview === state.overview) update({ compared: JSON.parse(json), ...patchFor(sideB) });
    } finally {
      if (pending === edits) pending = [];
    }
  });
}

const kept = ({ base, text }: RulesB) => ({ rules: { base, text } });

export async function rewriteRules(text: string): Promise<void> {
  const base = state.sideB?.base ?? (await engine.ask("rulesOf", state.scenario));
  await compare({ base, text }, [], (sideB) => ({ sideB, ...kept(sideB) }));
}

export const editRules = (edit: Edit) =>
  compare(state.rules ?? COPY, [...pending, edit], (b) => ({ ...carried(b), ...kept(b) }));

/** Replaces rules B, and the typing in them. */
export function replaceRules(rules: OtherRules | null, typed?: string): Promise<void> {
  return compare(rules ?? COPY, [], (sideB) => {
    const drafts = without(state.drafts, "rules");
    return { sideB, rules, drafts: typed === undefined ? drafts : { ...drafts, rules: typed } };
  });
}

async function catchUp(): Promise<void> {
  const { overview, scenario } = state;
  const rules = state.rules ?? COPY;
  try {
    await compare(rules, [], carried);
  } catch (error) {
    if (!(error instanceof engine.Failure)) throw error;
    // Rules B no longer suit the scenario, and the editor must show them as they now are.
    const sideB = await engine.ask("rulesB", scenario, rules);
    if (overview === state.overview) update(carried(sideB));
    throw error;
  }
}

export function followComparison(): void {
  watch(["view", "overview", "guess"], () => {
    if (state.view !== "compare" || !state.overview || state.compared || predicting()) return;
    catchUp().catch((error) => showError("Rules B did not run.", error));
  });
}
