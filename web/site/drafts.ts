// Text that was typed and has not run, because the typing goes on or because it has an error.
// It is part of the document, so it is saved, and nothing but Undo or Reset takes it away.
import { Stopped } from "./engine";
import { SUBJECTS, type Subject, state, update, watch } from "./store";
import { describe, settled } from "./tasks";

const TYPING_PAUSE_MS = 350;

const runners = new Map<Subject, (text: string) => Promise<void>>();
const timers = new Map<Subject, number>();
let running = 0;

export function without<T>(record: Partial<Record<Subject, T>>, subject: Subject) {
  const { [subject]: _, ...rest } = record;
  return rest as Partial<Record<Subject, T>>;
}

/** Says how a subject's text is run. `apply` throws if the text has an error. */
export function runDraftsWith(subject: Subject, apply: (text: string) => Promise<void>): void {
  runners.set(subject, apply);
}

async function run(subject: Subject): Promise<void> {
  clearTimeout(timers.get(subject));
  // A run replaces the one under way. That is only right if the one under way is older typing.
  if (running === 0) await settled();
  const { key, drafts } = state;
  const text = drafts[subject];
  if (text === undefined) return;
  const current = () => state.key === key && state.drafts[subject] === text;
  running++;
  try {
    await runners.get(subject)?.(text);
    if (current()) update({ drafts: without(state.drafts, subject) });
    if (state.faults[subject]) update({ faults: without(state.faults, subject) });
  } catch (error) {
    if (current() && error instanceof Error && !(error instanceof Stopped))
      update({ faults: { ...state.faults, [subject]: error } });
  } finally {
    running--;
  }
}

function runSoon(subject: Subject): void {
  clearTimeout(timers.get(subject));
  timers.set(subject, setTimeout(run, TYPING_PAUSE_MS, subject));
}

export function setDraft(subject: Subject, text: string): void {
  update({ drafts: { ...state.drafts, [subject]: text }, typedLast: subject !== "rules" });
  runSoon(subject);
}

/** A draft is tried again when its document is opened, and when the text under it changes. */
export function followDrafts(): void {
  watch(["overview"], () => {
    for (const subject of SUBJECTS) if (subject in state.drafts) runSoon(subject);
  });
}

/**
 * Runs what has been typed, and returns the scenario's text as the editor shows it. If `fault` is
 * null, that text is `state.scenario` and the run on screen is its run. Otherwise the scenario or
 * its submit policy has the error that `fault` describes, and the run on screen is an older one.
 */
export async function textOnScreen(): Promise<{ text: string; fault: string | null }> {
  await run("scenario");
  await run("policy");
  await settled();
  const { drafts, faults, scenario } = state;
  const subject = (["scenario", "policy"] as const).find((subject) => subject in drafts);
  const fault = subject ? describe(faults[subject] ?? "The text has not run.") : null;
  return { text: drafts.scenario ?? scenario, fault };
}
