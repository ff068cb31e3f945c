// The page's state. All that is drawn follows from `scenario`, by way of the module.
import type { Compared, Job, LessonView, Moment, Overview, RulesB, Why } from "./api";
import type { Splice } from "./splice";

export const VIEWS = ["timeline", "compare", "lessons", "workloads"] as const;
export type View = (typeof VIEWS)[number];

export interface OpenLesson extends LessonView {
  /** Null for a teacher's own file. */
  name: string | null;
  file: string;
}

/** What an editor can hold: the scenario, its submit policy, or rules B. */
export const SUBJECTS = ["scenario", "policy", "rules"] as const;
export type Subject = (typeof SUBJECTS)[number];
export type Drafts = Partial<Record<Subject, string>>;

export interface UndoStep {
  /** Turns the text after the step into the text before it. */
  change: Splice;
  /** The typing that the step took away, if it took any. */
  drafts?: Drafts;
}

/** Rules B as they were last changed, with rules A as they were then. */
export type OtherRules = Pick<RulesB, "base" | "text">;

export interface Notice {
  kind: "error" | "info";
  text: string;
  details?: string[];
}

export interface State {
  view: View;
  /** Names the open document: a lab, or the work in a lesson. */
  key: string;
  /** The last text that ran. */
  scenario: string;
  /** The text as it was opened, which Reset goes back to. */
  origin: string;
  overview: Overview | null;
  jobs: Map<number, Job>;
  time: number;
  playing: boolean;
  moment: Moment | null;
  selected: number | null;
  why: Why | null;
  /** Whether a person has just chosen `selected`, so that the answer should come into view. */
  asked: boolean;
  /** Null until side B of the comparison is changed. */
  rules: OtherRules | null;
  /** Rules B as Compare last showed them: rules A, with the differences that `rules` has. */
  sideB: RulesB | null;
  compared: Compared | null;
  lesson: OpenLesson | null;
  /** The file of the course that Lessons shows, in the place of all lessons. */
  course: string | null;
  /** The student's prediction. */
  guess: number | null;
  /** Typed text that has not run, and the error that each met when it was last tried. */
  drafts: Drafts;
  faults: Partial<Record<Subject, Error>>;
  /** Whether typing came after the last step of `undo`, so that it is what Undo takes back. */
  typedLast: boolean;
  undo: UndoStep[];
  /** The key of the lab that was open before this one, to which the last Undo returns. */
  replaced: string | null;
  /** Why work is not being saved, in words that follow "its storage". */
  storageFault: string | null;
  busy: { label: string; fraction: number | null } | null;
  notice: Notice | null;
}

const current: State = {
  view: "timeline",
  key: "",
  scenario: "",
  origin: "",
  overview: null,
  jobs: new Map(),
  time: 0,
  playing: false,
  moment: null,
  selected: null,
  why: null,
  asked: false,
  rules: null,
  sideB: null,
  compared: null,
  lesson: null,
  course: null,
  guess: null,
  drafts: {},
  faults: {},
  typedLast: false,
  undo: [],
  replaced: null,
  storageFault: null,
  busy: null,
  notice: null,
};

export const state: Readonly<State> = current;
const watchers: { keys: (keyof State)[]; react: () => void }[] = [];

export function update(patch: Partial<State>): void {
  const changed = (Object.keys(patch) as (keyof State)[]).filter(
    (key) => patch[key] !== state[key],
  );
  Object.assign(current, patch);
  for (const { keys, react } of watchers) {
    if (keys.some((key) => changed.includes(key))) react();
  }
}

/** Calls `react` now, and whenever one of `keys` changes. */
export function watch(keys: (keyof State)[], react: () => void): void {
  watchers.push({ keys, react });
  react();
}

/** Whether results must stay hidden, because a lesson waits for its prediction. */
export const predicting = () => state.lesson !== null && state.guess === null;
export const selectedJob = () => state.jobs.get(state.selected ?? -1);
export const userOf = (job: Job) => state.overview?.timeline.users[job.user] ?? "";
