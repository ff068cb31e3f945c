// Every answer that a lesson's controls allow, put to the page's own module without a browser.
// Exactly those pass that the lesson's debrief describes. Each description is written again here.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "@playwright/test";
import * as rota from "../pkg/rota_web.js";
import * as lua from "../pkg/rota_web_lua.js";
import type { Choice, Edit, Overview, Verdict } from "../site/api";
import { scenariosIn, WEB } from "./support/rota";

const bytes = (name: string) => readFileSync(join(WEB, `pkg/${name}_bg.wasm`));
rota.initSync({ module: bytes("rota_web") });
lua.initSync({ module: bytes("rota_web_lua") });
rota.use_lua(lua.run_lua);

const [MINUTE, HOUR] = [60, 3600];
const VERBS = ["cancel", "hold", "release", "requeue", "promote"] as const;
const SOLUTIONS = JSON.parse(readFileSync(join(WEB, "tests/solutions.json"), "utf8"));
const FILES = new Map(
  scenariosIn("lessons").map(({ name, path }) => [name, readFileSync(path, "utf8")]),
);

type Action = Extract<Edit, { kind: "action" }>;
type Outcome = { verdict: Verdict; overview: Overview };

/** Null if the page would refuse one of the edits. */
function judge(name: string, edits: Edit[]): Outcome | null {
  const file = FILES.get(name);
  let playground: rota.Playground;
  try {
    const text = edits.reduce((text, edit) => rota.edit(text, JSON.stringify(edit)), start(name));
    playground = new rota.Playground(text, () => {});
  } catch (error) {
    if (error instanceof WebAssembly.RuntimeError) throw error;
    return null;
  }
  const [verdict, overview] = [playground.check(file), playground.overview()];
  playground.free();
  return { verdict: JSON.parse(verdict), overview: JSON.parse(overview) };
}

const starts = new Map<string, string>();
function start(name: string): string {
  if (!starts.has(name)) starts.set(name, JSON.parse(rota.read_lesson(FILES.get(name))).scenario);
  return starts.get(name);
}

const range = (from: number, to: number, step = 1) =>
  Array.from({ length: Math.floor((to - from) / step) + 1 }, (_, nth) => from + nth * step);
const set = (path: string, value: string): Edit => ({ kind: "set", path, value });
const seconds = (value: string) => Number.parseInt(value, 10);
const between = (value: number, min: number, max: number) => min <= value && value <= max;

/** Each quarter of an hour, a second before and after each hour, and far beyond any scenario. */
const DURATIONS = [
  ...range(0, 13 * HOUR, 15 * MINUTE),
  ...[...range(HOUR, 9 * HOUR, HOUR), 75 * MINUTE, 220 * MINUTE].flatMap((at) => [at - 1, at + 1]),
  220 * MINUTE,
  10_000 * HOUR,
].map((duration) => `${duration}s`);

function valuesOf({ path, value, choices }: Choice): string[] {
  if (choices.length > 0) return choices;
  if (["true", "false"].includes(value)) return ["true", "false"];
  if (path.endsWith(".shares")) return ["", ...[...range(0, 12), 25, 100, 1000].map(String)];
  if (path.endsWith(".gpus")) return ["", ...range(0, 5).map(String)];
  return ["", ...DURATIONS];
}

/** The values of a lesson's controls, in their order, of which its debrief is true. */
const SETTINGS: Record<string, (...values: string[]) => boolean> = {
  "head-of-line": (order, backfill) => order !== "short-first" && backfill !== "none",
  backfill: (limit) => between(seconds(limit), 75 * MINUTE, 220 * MINUTE),
  starvation: (wait) => seconds(wait) > 5 * HOUR && seconds(wait) <= 8 * HOUR,
  "best-fit": (placement) => placement === "pack",
  "fair-share": (vision, speech) => Number(speech || 1) > 2.75 * Number(vision || 1),
  caps: (lab, vision, speech) => lab === "2" && !["0", "1"].includes(vision) && speech !== "0",
  owning: (noRequeue) => noRequeue === "true",
  booking: (limit) => between(seconds(limit), 3 * HOUR, 4 * HOUR),
};

for (const [name, isDescribed] of Object.entries(SETTINGS)) {
  test(`${name}: of all its settings, only those of the debrief pass`, () => {
    const { knobs } = judge(name, []).verdict;
    const answers = knobs.reduce<string[][]>(
      (answers, knob) => answers.flatMap((some) => valuesOf(knob).map((one) => [...some, one])),
      [[]],
    );
    const judged = answers.flatMap((values) => {
      const edits = knobs.map(({ path }, nth) => set(path, values[nth]));
      const verdict = judge(name, edits)?.verdict;
      return verdict ? [{ values, solved: verdict.solved }] : [];
    });
    expect(judged.length).toBeGreaterThan(answers.length / 2);
    expect(judged.some(({ solved }) => solved)).toBe(true);
    expect(judged.filter(({ values, solved }) => solved !== isDescribed(...values))).toEqual([]);
  });
}

/** Every action that Hands on offers at these moments. */
function actionsIn({ people, timeline }: Overview, moments: number[]): Action[] {
  const jobs = timeline.jobs.filter(({ handle }) => !/\[([3-9]|\d\d+)\]/.test(handle));
  return moments.flatMap((at) =>
    people.flatMap(({ name: user }) =>
      jobs.flatMap(({ handle: job }) =>
        VERBS.map((verb): Action => ({ kind: "action", at, user, do: verb, job, for: "" })),
      ),
    ),
  );
}

const isRefused = ({ overview }: Outcome, { at, user, do: verb }: Action) =>
  overview.actions.findLast((one) => one.at === at && one.user === user && one.do === verb)
    .refusal !== null;

function machineOf({ timeline: { jobs, lanes } }: Overview, name: string): string {
  const lastRun = jobs.find((job) => job.name === name).runs.at(-1);
  return lanes[lastRun.at[0][0]].node;
}

/** Whether the debrief is true of an action, and of the run that follows from it. */
const ACTIONS: Record<string, (action: Action, run: Overview) => boolean> = {
  fragmentation: ({ at, user, do: verb, job }, run) =>
    `${user} ${verb} ${job}` === "pat requeue tune" &&
    at <= 135 * MINUTE &&
    machineOf(run, "tune") === machineOf(run, "train"),
  promotion: ({ at, user, do: verb, job }) =>
    `${user} ${verb} ${job}` === "cora promote paper" && between(at, 20 * MINUTE, HOUR),
};

for (const [name, isDescribed] of Object.entries(ACTIONS)) {
  test(`${name}: of all actions, alone or in pairs, only that of the debrief passes`, () => {
    const { overview } = judge(name, []);
    const minutes = [0, 10, 20, 40, 60, 75, 90, 120, 135, 150, 420];
    const moments = minutes.map((minute) => minute * MINUTE);
    const accepted: Action[] = [];
    const wrong = actionsIn(overview, moments).filter((action) => {
      const outcome = judge(name, [action]);
      if (!isRefused(outcome, action)) accepted.push(action);
      return outcome.verdict.solved !== isDescribed(action, outcome.overview);
    });
    expect(wrong).toEqual([]);

    const [right] = SOLUTIONS[name].right;
    const moment = moments.find((at) => at >= right.at);
    const alike = accepted.filter(({ at, do: verb }) => verb === right.do && at === moment);
    expect(alike.length).toBeGreaterThan(5);
    for (const pair of alike.flatMap((first) => alike.map((second) => [first, second]))) {
      const outcome = judge(name, pair);
      const isOne = isRefused(outcome, pair[1]) && isDescribed(pair[0], outcome.overview);
      expect(outcome.verdict.solved, JSON.stringify(pair)).toBe(isOne);
    }
  });
}

const RULE = "job_desc.script == nil and job_desc.time_limit == slurm.NO_VAL";
const LIMIT = "job_desc.time_limit = 120";

function policy({ when = RULE, does = LIMIT, end = "return slurm.SUCCESS", modify = "" }): Edit {
  const submit = `function slurm_job_submit(job_desc, part_list, submit_uid)
    if ${when} then ${does} end
    ${end}
  end`;
  const update = `function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    return ${modify || "slurm.SUCCESS"}
  end`;
  return set("policy.source", `${submit}\n${update}\n`);
}

const WRONG_POLICIES = [
  ...[0, 1, 2, 60, 119, 121, 180, 7200, "slurm.INFINITE", "slurm.NO_VAL", "nil", '"two"'].map(
    (limit) => ({ does: `job_desc.time_limit = ${limit}` }),
  ),
  ...[
    "return slurm.ERROR",
    `${LIMIT} return slurm.ERROR`,
    'error("no")',
    "job_desc.begin_time = 100000",
    "job_desc.priority = 0",
    "job_desc.tres_per_node = nil",
    `${LIMIT} job_desc.tres_per_node = nil`,
    `${LIMIT} job_desc.tres_per_node = "gres/gpu:2"`,
    `${LIMIT} job_desc.priority = 0`,
    `${LIMIT} job_desc.begin_time = 600`,
  ].map((does) => ({ does })),
  ...[
    "true",
    "false",
    "job_desc.script == nil",
    "job_desc.time_limit == slurm.NO_VAL",
    "job_desc.script ~= nil and job_desc.time_limit == slurm.NO_VAL",
    "job_desc.script == nil or job_desc.time_limit == slurm.NO_VAL",
    "job_desc.script == slurm.NO_VAL and job_desc.time_limit == slurm.NO_VAL",
    'job_desc.name == "notebook"',
    'job_desc.name == "notebook" and job_desc.time_limit == slurm.NO_VAL',
    'job_desc.name ~= "sweep" and job_desc.time_limit == slurm.NO_VAL',
    `${RULE} and job_desc.user_name == "ann"`,
    `${RULE} and job_desc.tres_per_node ~= nil`,
    ...["== nil", "== 0", "~= nil", "~= 30", "~= slurm.NO_VAL", "== slurm.INFINITE", "== NO_VAL"]
      .concat(["> 30", "> 120", "> 480", "> 100000", "< 120"])
      .map((test) => `job_desc.script == nil and job_desc.time_limit ${test}`),
  ].map((when) => ({ when })),
  ...[
    "return slurm.ERROR",
    'if job_desc.name == "sweep" then job_desc.time_limit = 600 end return slurm.SUCCESS',
    'if job_desc.name == "train" then job_desc.time_limit = 600 end return slurm.SUCCESS',
    'if job_desc.name == "sweep" then return slurm.ERROR end return slurm.SUCCESS',
    "if job_desc.time_limit == 480 then return slurm.ERROR end return slurm.SUCCESS",
  ].map((end) => ({ end })),
  { modify: "slurm.ERROR" },
];

const RIGHT_POLICIES = [
  {},
  { when: "job_desc.time_limit == slurm.NO_VAL and not job_desc.script" },
  { when: `${RULE} or job_desc.time_limit == nil` },
  { when: "job_desc.script == nil and job_desc.time_limit >= slurm.NO_VAL" },
  { does: "job_desc.time_limit = 2 * 60" },
  { does: `${LIMIT} slurm.log_user("Your notebook ends in two hours.")` },
];

test("policy: only one that gives every notebook without a limit two hours passes", () => {
  const solves = (parts) => judge("policy", [policy(parts)]).verdict.solved;
  expect(WRONG_POLICIES.filter(solves)).toEqual([]);
  expect(RIGHT_POLICIES.filter((parts) => !solves(parts))).toEqual([]);
});

test("every lesson has its answers tried", () => {
  const tried = [...Object.keys(SETTINGS), ...Object.keys(ACTIONS), "policy"];
  expect(tried.sort()).toEqual([...FILES.keys()].sort());
});

for (const name of FILES.keys()) {
  test(`${name}: Hands on spoils the right answer unless refused, and can be taken back`, () => {
    const right = name === "policy" ? [policy({})] : SOLUTIONS[name].right;
    const { overview } = judge(name, right);
    const [{ name: user }] = overview.people;
    const actions = actionsIn(overview, [25 * MINUTE]).filter((one) =>
      [user, "root"].includes(one.user),
    );
    const job: Edit = { kind: "job", at: 0, values: { name: "mine", user, gpus: "0", runs: "1m" } };
    for (const extra of [job, ...actions]) {
      const outcome = judge(name, [...right, extra]);
      const isHarmless = extra.kind === "action" && isRefused(outcome, extra);
      expect(outcome.verdict.solved, JSON.stringify(extra)).toBe(isHarmless);
      if (isHarmless) continue;
      const { undo } = outcome.verdict.changes.find(({ fault }) => fault);
      const back = undo.map(([path, value]) => set(path, value));
      expect(judge(name, [...right, extra, ...back]).verdict.solved).toBe(true);
    }
  });
}

test("of several added jobs with one name, each is taken back with its own actions", () => {
  const add: Edit = { kind: "job", at: 0, values: { name: "big", user: "bo", runs: "1m" } };
  const cancel: Edit = { kind: "action", at: 0, user: "bo", do: "cancel", job: "big[2]", for: "" };
  const edits = [...SOLUTIONS["head-of-line"].right, add, add, cancel];
  for (const left of [3, 2]) {
    const { changes } = judge("head-of-line", edits).verdict;
    expect(changes).toHaveLength(left);
    edits.push(...changes[0].undo.map(([path, value]) => set(path, value)));
  }
  expect(judge("head-of-line", edits).verdict.solved).toBe(true);
});
