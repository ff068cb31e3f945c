// The shapes that the WASM module speaks, as JSON text. Times are seconds since the simulation began.

/** What the module throws, as JSON in the error's message. `line` counts from 1. */
export interface Fault {
  message: string;
  line: number | null;
}

export interface Metrics {
  jobs: number;
  mean_wait: number;
  p95_wait: number;
  max_wait: number;
  mean_bounded_slowdown: number;
  /** From 0 to 1. */
  gpu_utilisation: number;
  preemptions: number;
  makespan: number;
}

/** One card, or the CPUs that a node gives to jobs without a card. */
export interface Lane {
  node: string;
  /** `ws1:0`, or `ws1 CPUs`. */
  label: string;
  /** `rtx3090 24G`; empty for CPUs. */
  detail: string;
  kind: "card" | "cpus";
  /** The account that owns the card by name. */
  owner: string | null;
  /** A card has one slot, and a lane of CPUs one for each. */
  slots: number;
}

/** A lane's position, the first slot and the number of slots. */
export type Stretch = [lane: number, first: number, count: number];

export type Outcome =
  | "completed"
  | "failed"
  | "cancelled"
  | "timeout"
  | "out_of_memory"
  | "node_fail"
  | "preempted"
  | "requeued"
  /** Only on the live page. */
  | "running";

export interface Run {
  start: number;
  end: number;
  /** The work of a run that ends as `preempted`, `requeued` or `timeout` is lost. */
  outcome: Outcome;
  at: Stretch[];
  backfilled: boolean;
  /** The positions of the lanes whose cards it borrowed from an owner. */
  borrowed: number[];
  /** When it was told to stop for another job; its grace lasts from then to `end`. */
  preempted_at: number | null;
  /** That job's id. */
  preempted_by: number | null;
}

export interface Job {
  id: number;
  /** How people write its id: `12`, or `12_3`. */
  label: string;
  name: string;
  /** What names this one job in an action. */
  handle: string;
  /** A position in `Timeline.users`. */
  user: number;
  account: string;
  /** `2 GPUs with 24G, 4 CPUs`. */
  asks: string;
  limit: number | null;
  submit: number;
  /** Null if it waits for ever. */
  end: number | null;
  state: Outcome | "pending";
  runs: Run[];
}

export interface Timeline {
  lanes: Lane[];
  /** Those who submit jobs, in the order of their first. */
  users: string[];
  /** In id order. */
  jobs: Job[];
  /** Every instant at which something happens, rising. */
  instants: number[];
}

/** One of the scenario's actions, and what came of it. */
export interface Action {
  at: number;
  user: string;
  do: string;
  jobs: string[];
  /** Why it was refused. */
  refusal: string | null;
  /** The answer, if it asks why. */
  answer: string | null;
}

/** A choice among fixed words, such as `scheduler.order`. */
export interface Choice {
  path: string;
  value: string;
  choices: string[];
}

export interface Overview {
  title: string | null;
  timeline: Timeline;
  metrics: Metrics;
  refused: { name: string; message: string }[];
  actions: Action[];
  /** Each way in which the run differs from an `expect`. */
  unmet: string[];
  /** Order, backfill and placement. */
  settings: Choice[];
  /** Everyone who could act. A role is as `admin` or `coordinates optics`, or empty. */
  people: { name: string; role: string }[];
  accounts: string[];
  /** The submit policy, if it is written in the scenario. */
  policy: string | null;
  /** A case passes if it has no differences. */
  cases: { name: string; differences: string[] }[];
}

export interface Waiting {
  id: number;
  /** As `why` gives it: `resources`, `priority`, `limit`, `held`, and so on. */
  reason: string;
  promoted: boolean;
}

/** Room that is kept for a waiting job. A null time is unknown, or for ever. */
export interface Reservation {
  id: number;
  start: number | null;
  end: number | null;
  /** The prediction that it is planned on, if it has no `start`. */
  likely_start: number | null;
  at: Stretch[];
}

/** The scheduler's state once all that happens up to an instant has happened. */
export interface Moment {
  at: number;
  running: number[];
  /** In the order of their turns, then those that wait on something else. At most 200. */
  waiting: Waiting[];
  waiting_count: number;
  reservations: Reservation[];
  /** Sentences on what happened at the latest instant, which is `happened_at`. */
  happened: string[];
  happened_at: number | null;
}

/** A job that is not waiting has only a text. */
export interface Why {
  reason: string | null;
  text: string;
  blocked_by: number[];
  estimated_start: number | null;
  likely_start: number | null;
}

export interface Waits {
  jobs: number;
  /** Those that were refused, or never started. They have no wait. */
  unstarted: number;
  /** Those that were stopped at their time limit. */
  timed_out: number;
  mean_wait: number;
  max_wait: number;
  gpu_hours: number;
}

export interface Party {
  name: string;
  before: Waits;
  after: Waits;
  verdict: "gains" | "loses" | "same" | "mixed";
}

export interface Comparison {
  before: Metrics;
  after: Metrics;
  users: Party[];
  accounts: Party[];
}

/** The run under the other rules, and how it differs. */
export interface Compared {
  overview: Overview;
  comparison: Comparison;
}

export interface Lesson {
  title: string;
  /** Plain text; a blank line parts paragraphs. */
  text: string;
  /** The file without its lesson and its `expect` tables: what the student works on. */
  scenario: string;
  prediction: {
    question: string;
    choices: string[];
    /** A position in `choices`. */
    answer: number;
    explanation: string;
  };
  challenge: {
    task: string;
    hint: string | null;
    /** Shown once it is solved. */
    debrief: string | null;
  };
}

/** A value that a challenge lets the student set. `choices` is empty if it is free text. */
export type Knob = Choice;

export interface Verdict {
  solved: boolean;
  goals: { text: string; met: boolean; found: string }[];
  /** Changes that the challenge does not allow, and jobs that no longer finish. */
  objections: string[];
  knobs: Knob[];
}

export type Edit =
  /** `path` is as `scheduler.order` or `jobs.eval.time`. An empty value removes the key. */
  | { kind: "set"; path: string; value: string }
  /** Values are as typed, by scenario key: `name`, `user`, `gpus`, `vram`, `time`, `runs`, … */
  | { kind: "job"; at: number; values: Record<string, string> }
  | {
      kind: "action";
      at: number;
      user: string;
      do: "cancel" | "hold" | "release" | "requeue" | "promote";
      /** A job's `handle`. */
      job: string;
      /** For a hold, as `2h`; empty is until it is released. */
      for: string;
    };

export interface Preset {
  name: string;
  about: string;
}

/** How to read a trace. */
export interface TraceOptions {
  /** For dates such as 01/02/2026. */
  dates: "dmy" | "mdy" | null;
  /** Each as `cluster=11cb48`. */
  only: string[];
  /** Each as `user=owner`: a field, and the heading of its column. */
  columns: string[];
}

/** A file that was opened. A trace has become a scenario. */
export interface Opened {
  kind: "scenario" | "lesson" | "trace";
  text: string;
  /** What was assumed or left out. */
  notes: string[];
}
