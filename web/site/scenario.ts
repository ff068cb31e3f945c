// Opens documents, and makes every change to the open one. A new text is shown once it has run.
import type { Edit, Job, LessonView, Overview } from "./api";
import * as engine from "./engine";
import { LESSONS } from "./lessons";
import { checkOut, labs, lessonKey, newLabKey, stored } from "./session";
import { merge, spliceBetween, spliced } from "./splice";
import type { Saved } from "./storage";
import { type Drafts, type OpenLesson, type State, state, type UndoStep, update } from "./store";
import { attempt, task } from "./tasks";

/** The moment at which the opening example has a queue to look at. */
const EXAMPLE_TIME = 75 * 60;
const MAX_UNDO = { steps: 500, characters: 40_000_000 };
/** Edits whose run is under way. A further edit replaces that run, so it must repeat them. */
let pending: Edit[] = [];

function withStep(undo: UndoStep[], step: UndoStep): UndoStep[] {
  const steps = [...undo, step].slice(-MAX_UNDO.steps);
  let size = 0;
  const oldest = steps.findLastIndex(({ change }) => {
    size += change.text.length;
    return size > MAX_UNDO.characters;
  });
  return steps.slice(oldest + 1);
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
      const fresh = { moment: null, why: null, compared: null };
      update({ scenario: text, overview, jobs, selected, ...fresh, ...patch });
    } finally {
      if (pending === edits) pending = [];
    }
    await stored();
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

/** Carries a change of the scenario into typing that has not run, so that both survive. */
function carriedInto(drafts: Drafts, text: string): Partial<State> {
  if (drafts.scenario === undefined) return {};
  const scenario = merge(state.scenario, text, drafts.scenario);
  if (scenario !== null) return { drafts: { ...drafts, scenario } };
  const details = ["Your typing is kept. Once its error is mended, make this change again."];
  return { notice: { kind: "info", text: "That change is not in the text you typed.", details } };
}

function revise(original: string, edits: Edit[]): Promise<void> {
  const typed = edits.length === 0 && state.drafts.scenario === original;
  return runAndShow(original, edits, (_, text) => {
    if (text === state.scenario) return {};
    const undo = withStep(state.undo, { change: spliceBetween(text, state.scenario) });
    return { undo, ...(!typed && { typedLast: false, ...carriedInto(state.drafts, text) }) };
  });
}

const BLANK = {
  drafts: {},
  typedLast: false,
  rules: null,
  sideB: null,
  guess: null,
  undo: [],
  replaced: null,
  lesson: null,
} satisfies Partial<State>;

function show(key: string, text: string, patch: Partial<State>): Promise<void> {
  return runAndShow(text, [], (overview) => {
    const time = openingTime(overview);
    const fresh = { faults: {}, selected: null, notice: null, playing: false, time };
    return { ...BLANK, ...fresh, origin: text, view: "timeline", ...patch, key, scenario: text };
  });
}

const resumed = ({ summary, work: { lesson: _, ...work } }: Saved) => ({
  ...work,
  time: summary.time,
});

/**
 * Opens `text` as a new lab. The lab before it is kept, and Undo or Back returns to it.
 * With `patch.lesson`, it opens that lesson with `text` as the work in it.
 */
export function open(text: string, patch: Partial<State> = {}): Promise<void> {
  if (patch.lesson) return openLesson(patch.lesson, patch, text);
  return task("Opening", async () => {
    const replaced = state.key && !state.lesson ? state.key : ((await labs())[0]?.key ?? null);
    await show(newLabKey(), text, { replaced, ...patch });
  });
}

/** Resumes the work in a lesson. A `text` other than the lesson's replaces it, as a step of Undo. */
export function openLesson(
  lesson: OpenLesson,
  patch: Partial<State> = {},
  text = lesson.scenario,
): Promise<void> {
  return task("Opening the lesson", async () => {
    const key = lessonKey(lesson);
    const saved = await checkOut(key);
    const work = saved ? resumed(saved) : { ...BLANK, scenario: lesson.scenario };
    const guess = work.guess ?? patch.guess ?? null;
    const rules = patch.rules ?? work.rules;
    const opened = { ...work, ...patch, lesson, origin: lesson.scenario, guess, rules };
    if ([lesson.scenario, work.scenario].includes(text)) return show(key, work.scenario, opened);
    const step = { change: spliceBetween(text, work.scenario), drafts: work.drafts };
    await show(key, text, { ...opened, drafts: {}, undo: withStep(work.undo, step) });
  });
}

/** Opens a saved document. Returns false if there is none with this key. */
export function resume(key: string, patch: Partial<State> = {}): Promise<boolean> {
  return task("Restoring your work", async () => {
    const saved = await checkOut(key);
    if (!saved) return false;
    const { lesson, scenario } = saved.work;
    if (lesson) {
      const file = LESSONS.find(({ name }) => name === lesson.name)?.file ?? lesson.file;
      await openLesson(await readLesson(file, lesson.name), patch);
    } else await show(key, scenario, { ...resumed(saved), ...patch });
    return true;
  });
}

/** Opens the lab that was last used, or else `example` as a new one. */
export function resumeLab(example: string, patch: Partial<State> = {}): Promise<void> {
  return task("Opening your lab", async () => {
    const [last] = await labs();
    if (!last || !(await resume(last.key, patch)))
      await open(example, { time: EXAMPLE_TIME, ...patch });
  });
}

export async function readLesson(file: string, name: string | null): Promise<OpenLesson> {
  const lesson: LessonView = JSON.parse(await engine.ask("readLesson", file));
  // A file that was saved from an attempt holds an answer, which is no part of the lesson.
  const unsolved = lesson.attempt ? await engine.ask("withLesson", lesson.scenario, file) : file;
  return { ...lesson, file: unsolved, name };
}

export const rewrite = (text: string) => revise(text, []);

/** An error names no line, since the text that has it is one that nobody has seen. */
export const edit = (...changes: Edit[]) =>
  revise(state.scenario, [...pending, ...changes]).catch((error) => {
    const isFault = error instanceof engine.Failure;
    throw isFault ? new engine.Failure({ message: error.message, line: null }) : error;
  });

export function set(path: string, value: string): Promise<void> {
  return attempt("That value was not set.", () => edit({ kind: "set", path, value }));
}

const hasDrafts = () => "scenario" in state.drafts || "policy" in state.drafts;
const undoesTyping = () => hasDrafts() && (state.typedLast || state.undo.length === 0);
/** Rules B are no part of the scenario, so Undo and Reset leave their typing alone. */
function withoutTyping(): Partial<State> {
  const { rules } = state.drafts;
  return { drafts: rules === undefined ? {} : { rules }, faults: {}, typedLast: false };
}

export const canReset = () => state.scenario !== state.origin || hasDrafts();
export const canUndo = () => hasDrafts() || state.undo.length > 0 || state.replaced !== null;

export function reset(): Promise<void> {
  const restore = (_: Overview, text: string) => {
    const step = { change: spliceBetween(text, state.scenario), drafts: state.drafts };
    return { ...withoutTyping(), undo: withStep(state.undo, step) };
  };
  return attempt("The scenario was not reset.", () => runAndShow(state.origin, [], restore));
}

async function takeBack(): Promise<void> {
  const { scenario, undo, replaced } = state;
  const step = undo.at(-1);
  if (undoesTyping()) update(withoutTyping());
  else if (step) {
    await runAndShow(spliced(scenario, step.change), [], (_, text) => ({
      notice: null,
      undo: undo.slice(0, -1),
      ...(step.drafts ? { drafts: step.drafts, faults: {} } : carriedInto(state.drafts, text)),
    }));
  } else if (replaced && !(await resume(replaced))) {
    throw new Error("The lab before this one is gone. Workloads lists the labs that are kept.");
  }
}

export const undo = () => attempt("That was not undone.", takeBack);
