// Every change to the scenario. A new text replaces the page's scenario only once it has run.
import type { Edit, Job, LessonView, Overview } from "./api";
import * as engine from "./engine";
import { type OpenLesson, type State, state, update } from "./store";
import { attempt, task } from "./tasks";

type Snapshot = Pick<State, "scenario" | "origin" | "lesson" | "guess" | "rules" | "time">;

const UNDO_DEPTH = 40;
const undoStack: Snapshot[] = [];
/** Edits whose run is under way. A further edit replaces that run, so it must repeat them. */
let pending: Edit[] = [];

function pushUndo(): void {
  const { scenario, origin, lesson, guess, rules, time } = state;
  undoStack.push({ scenario, origin, lesson, guess, rules, time });
  if (undoStack.length > UNDO_DEPTH) undoStack.shift();
}

function runAndShow(
  original: string,
  edits: Edit[],
  patchFor: (next: Overview, text: string) => Partial<State>,
) {
  pending = edits;
  return task("Simulating", async (progress) => {
    try {
      const { text, overview } = await engine.run(original, edits, progress);
      const jobs = new Map(overview.timeline.jobs.map((job) => [job.id, job]));
      const patch = patchFor(overview, text);
      const selected = sameJob(overview.timeline.jobs);
      const fresh = { moment: null, why: null, compared: null, canUndo: undoStack.length > 0 };
      update({ scenario: text, overview, jobs, selected, ...fresh, ...patch });
    } finally {
      if (pending === edits) pending = [];
    }
  });
}

/** Ids follow the order of submission, so adding a job renumbers the later ones. */
function sameJob(jobs: Job[]): number | null {
  const old = state.jobs.get(state.selected ?? -1);
  if (!old) return null;
  const alike = (job: Job) => job.name === old.name && job.submit === old.submit;
  const copy = [...state.jobs.values()].filter(alike).indexOf(old);
  return jobs.filter(alike)[copy]?.id ?? null;
}

/** The submission of the job that waits longest: there is a queue to look at then. */
function openingTime({ timeline }: Overview): number {
  let best = { wait: 0, at: 0 };
  for (const { runs, submit } of timeline.jobs) {
    const wait = (runs[0]?.start ?? submit) - submit;
    if (wait > best.wait) best = { wait, at: submit };
  }
  return best.at;
}

function revise(original: string, edits: Edit[]): Promise<void> {
  return runAndShow(original, edits, (_, text) => {
    if (state.overview && text !== state.scenario) pushUndo();
    return {};
  });
}

/** Opens another scenario in place of this one. */
export function open(text: string, patch: Partial<State> = {}): Promise<void> {
  return runAndShow(text, [], (overview) => {
    if (state.overview) pushUndo();
    const blank = { lesson: null, guess: null, rules: null, selected: null, notice: null };
    const time = openingTime(overview);
    return { ...blank, origin: text, view: "timeline", playing: false, time, ...patch };
  });
}

export async function readLesson(file: string, name: string | null): Promise<OpenLesson> {
  const lesson: LessonView = JSON.parse(await engine.ask("readLesson", file));
  return { ...lesson, file, name };
}

export const rewrite = (text: string) => revise(text, []);
export const edit = (change: Edit) => revise(state.scenario, [...pending, change]);
export const reset = () => attempt("The scenario was not reset.", () => rewrite(state.origin));

export function set(path: string, value: string): Promise<void> {
  return attempt("That value was not set.", () => edit({ kind: "set", path, value }));
}

export async function undo(): Promise<void> {
  const last = undoStack.at(-1);
  if (!last) return;
  const restore = () => {
    undoStack.pop();
    const elsewhere = last.origin !== state.origin;
    return { ...(elsewhere && last), notice: null, canUndo: undoStack.length > 0 };
  };
  await attempt("That was not undone.", () => runAndShow(last.scenario, [], restore));
}
