// Makes work last. Each lab, and the work in each lesson, is a document with a key and its own Undo.
// One is open, and it is saved whenever it changes. `scenario.ts` opens and changes documents.
//
// For a view of a lesson:
//   the original text    `state.lesson.scenario`; the teacher's whole file is `state.lesson.file`
//   the text on screen   `await textOnScreen()`, from `drafts.ts`
//   any lesson's work    `await savedWork({ name, file })`
//   to open or resume    `await openLesson(await readLesson(file, name))`, from `scenario.ts`
import { spliceBetween } from "./splice";
import type { Saved, Summary, Work } from "./storage";
import * as storage from "./storage";
import { type State, state, update, watch } from "./store";

type LessonSource = NonNullable<Work["lesson"]>;

/** Labs that were opened and never changed are dropped past this number. The others never are. */
const MAX_UNCHANGED_LABS = 10;
const WORK_KEYS = [
  "scenario",
  "origin",
  "drafts",
  "typedLast",
  "rules",
  "guess",
  "undo",
  "replaced",
] as const satisfies (keyof State)[];

/** Documents whose latest state is not stored: a save is under way, or the browser refused it. */
const unsaved = new Map<string, Saved>();
/** The stored revision and work on which this tab's copy of each document is based. */
const bases = new Map<string, { revision: number; work: Work }>();
let saving: Promise<void> | null = null;

export const newLabKey = () => `lab ${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
export const lessonKey = ({ name, file }: LessonSource) =>
  name === null ? `file ${file}` : `lesson ${name}`;

const sameWork = (a: Work, b: Work) => WORK_KEYS.every((key) => a[key] === b[key]);

// A failure to read is not reported, because the save that follows it fails too and says so.
const latest = async (key: string) => unsaved.get(key) ?? storage.read(key).catch(() => null);

/** The work in a lesson, open or not. Null if the lesson was never opened in this browser. */
export async function savedWork(lesson: LessonSource): Promise<Work | null> {
  return (await latest(lessonKey(lesson)))?.work ?? null;
}

/** Resolves once every change so far is stored, or has been refused. */
export const stored = async () => saving ?? undefined;

/** Reads a document in order to open it. */
export async function checkOut(key: string): Promise<Saved | null> {
  await saving;
  const saved = await latest(key);
  if (saved && !unsaved.has(key))
    bases.set(key, { revision: saved.summary.revision, work: saved.work });
  return saved;
}

/** The labs, from the one last used. */
export async function labs(): Promise<Summary[]> {
  const summaries = await storage.readSummaries().catch(() => []);
  return [
    ...summaries.filter(({ key }) => !unsaved.has(key)),
    ...[...unsaved.values()].map(({ summary }) => summary),
  ]
    .filter(({ key }) => key.startsWith("lab "))
    .sort((a, b) => b.usedAt - a.usedAt);
}

export async function removeLab(key: string): Promise<void> {
  unsaved.delete(key);
  bases.delete(key);
  await storage.remove(key);
}

function openDocument(): Saved {
  const { key, scenario, origin, drafts, typedLast, rules, guess, undo, replaced, time } = state;
  const lesson = state.lesson && { name: state.lesson.name, file: state.lesson.file };
  const changed = scenario !== origin || rules !== null || Object.keys(drafts).length > 0;
  const summary = {
    key,
    revision: 0,
    title: state.overview?.title ?? null,
    jobs: state.jobs.size,
    changed: changed || undo.length > 0,
    time,
    usedAt: Date.now(),
  };
  const work = { scenario, origin, drafts, typedLast, rules, guess, undo, replaced, lesson };
  return { summary, work };
}

/** Another tab saved this document first. Its text becomes the step that Undo goes back to. */
function reconcile(key: string, { summary, work: theirs }: Saved): void {
  bases.set(key, { revision: summary.revision, work: theirs });
  const ours = unsaved.get(key);
  const base = ours?.work;
  if (!base || (theirs.scenario === base.scenario && Object.keys(theirs.drafts).length === 0))
    return;
  const step = { change: spliceBetween(base.scenario, theirs.scenario), drafts: theirs.drafts };
  const work = { ...base, typedLast: false, undo: [...theirs.undo, step] };
  unsaved.set(key, { ...ours, work });
  const text = "This work was also changed in another tab.";
  const details = ["This tab's version is kept. Undo brings back the other tab's."];
  const open = key === state.key && { undo: work.undo, typedLast: false };
  update({ notice: { kind: "info", text, details }, ...open });
}

async function store(key: string, saved: Saved): Promise<void> {
  const base = bases.get(key);
  if (base && sameWork(base.work, saved.work)) await storage.touch(saved.summary);
  else {
    const revision = base?.revision ?? 0;
    const theirs = await storage.write({ ...saved, summary: { ...saved.summary, revision } });
    if (theirs) return reconcile(key, theirs);
    bases.set(key, { revision: revision + 1, work: saved.work });
  }
  if (unsaved.get(key) === saved) unsaved.delete(key);
  if (base) return;
  const unchanged = (await labs()).filter(({ changed }) => !changed);
  for (const old of unchanged.slice(MAX_UNCHANGED_LABS)) await removeLab(old.key);
}

/** Each document that is refused is passed over, so that one large trace does not block the rest. */
async function storeAll(): Promise<void> {
  const refused = new Set<Saved>();
  let storageFault: string | null = null;
  for (;;) {
    const next = [...unsaved].find(([, saved]) => !refused.has(saved));
    if (!next) break;
    await store(...next).catch((error) => {
      refused.add(next[1]);
      storageFault = error?.name === "QuotaExceededError" ? "is full" : "is turned off or broken";
    });
  }
  saving = null;
  update({ storageFault: unsaved.size > 0 ? storageFault : null });
}

export function keepWork(): void {
  watch(["key", "time", "playing", ...WORK_KEYS], () => {
    const base = bases.get(state.key);
    const saved = openDocument();
    if (!state.overview || (state.playing && base && sameWork(base.work, saved.work))) return;
    unsaved.set(state.key, saved);
    saving ??= Promise.resolve().then(storeAll);
  });
  addEventListener("beforeunload", (event) => {
    const atRisk = ([key, { summary, work }]: [string, Saved]) => {
      const base = bases.get(key);
      return summary.changed && !(base && sameWork(base.work, work));
    };
    if ([...unsaved].some(atRisk)) event.preventDefault();
  });
}
