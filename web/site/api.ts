// Generated from Rust's types by `ROTA_REWRITE=1 cargo test --workspace --lib typescript`.

/** One of the scenario's actions, and what came of it. */
export type ActionView = { at: number, user: string, do: string, jobs: Array<string>,
/** Why the action was refused. */
refusal: string | null,
/** The answer, if the action asks why. */
answer: string | null, };

/** One limit on a person's jobs together. */
export type Allowance = {
/** `cluster`, or a kind and a name, as `account optics`. */
scope: string,
/** Whether other people's jobs count too. */
is_total: boolean, used: Figure, max: Figure,
/** As `1 of 2 GPUs`. */
text: string, };

export type Booking = { name: string,
/** As `ann and bo`. */
holders: string,
/** As `ws1:0,1 and ws2:0`. */
cards: string,
/** The positions of those cards' lanes, rising. */
lanes: Array<number>,
/** A weekly booking's hours. */
every: string | null,
/** Each start and end on the timeline, or else the first after it. They are not cut to its edges. */
times: Array<[number, number]>, };

export type BookingView = { name: string,
/** Users and `@groups`. */
users: Array<string>, account: string | null,
/** `users` and `account` in words. */
holders: string, gpus: number, vram_mib: number | null, gpu_type: string | null,
/** A weekly booking's hours. */
every: string | null,
/** When it begins and ends; for a weekly booking, this time or the next. */
from: number, until: number,
/** Whether it is in force now. */
active: boolean,
/** As `ws1:0`. */
cards: Array<string>,
/** How many of `cards` can serve it. */
usable: number,
/** What its holders should know, each in words that follow its name. */
notes: Array<string>, };

export type CaseResult = { name: string, place: string,
/** Each way in which the result is not as expected. */
differences: Array<string>, };

export type Change = {
/** What the student did. */
text: string,
/** Why the challenge does not allow it, and how to take it back. */
fault: string | null,
/** The paths to set, in this order, to take it back. An empty value removes what is there. */
undo: Array<[string, string]>, };

/** A setting such as `scheduler.order`, and its value. Without `choices`, the value is free text. */
export type Choice = { path: string,
/** The path in words. */
label: string, value: string, choices: Array<string>, };

/** A time in which a node takes no jobs, or only one user's. */
export type ClosedTime = { node: string, from: number, until: number,
/** As `maintenance` or `ann's desk hours`. */
what: string, };

/** The run under other rules, and how it differs from the scenario's own. */
export type Compared = { overview: Overview, comparison: Comparison, };

export type Comparison = { before: Metrics, after: Metrics, users: Array<Party>, accounts: Array<Party>, };

export type Course = { title: string, text: string,
/** Whether a student sees an exercise's solution on answering it. */
show_answers: boolean, steps: Array<CourseStep>, };

export type CourseStep = {
/** What answers call it: `lesson backfill`, `exercise easy 2` or `own lesson TITLE`. */
id: string, kind: "lesson" | "exercise" | "source" | "file",
/** The value of the key that `kind` names: a built-in lesson's name, a topic, a lesson, or a path. */
value: string,
/** The line of the course on which that value begins. */
line: number, };

export type DateOrder = "dmy" | "mdy";

/** A setting's value under rules A and B. Null is not set. */
export type Difference = { setting: string, a: string | null, b: string | null, };

/** A change that one of the page's controls makes to a scenario's text. */
export type Edit = { "kind": "set",
/** As `scheduler.order` or `jobs.eval.time`. */
path: string,
/** An empty value removes the key. */
value: string, } | { "kind": "job", at: number,
/** As typed, by scenario key: `name`, `user`, `gpus`, `runs` and so on. */
values: { [key in string]: string }, } | { "kind": "action", at: number, user: string, do: Verb,
/** A job's `handle`. */
job: string,
/** For a hold, as `2h`. If it is empty, the hold lasts until it is released. */
for: string, } | { "kind": "member", user: string, account: string, };

export type EndedJob = { end: number, id: JobId, label: string, name: string, user: string, asks: string, state: string,
/** Where it runs, or why it waits. */
detail: string, };

/** How a job is held to what it asked for. */
export type EnforcedBy = "cgroup" | "driver" | "watched" | "affinity" | "variables";

/** The means by which a node holds jobs to each kind of resource. */
export type Enforcement = { devices: EnforcedBy, memory: EnforcedBy, cpus: EnforcedBy,
/** The memory of shared cards. */
vram: EnforcedBy,
/** Why the means is not `cgroup` throughout. */
note: string | null, };

export type Exercise = { title: string,
/** All that one must know to work it, in paragraphs. */
rules: Array<string>,
/** A table of the jobs, with its headings first. */
jobs: Array<Array<string>>, question: string,
/** The jobs and rules, as the scheduler ran them. */
scenario: string,
/** A hash of the scenario and the question, by which an answer names its exercise. */
numbers: string,
/** In seconds from the start. */
answer: number,
/** For each instant up to the answer, its time and then sentences on what happens. */
steps: Array<Array<string>>,
/** The answer in a sentence, and what it would be under another rule. */
conclusion: string, };

/** What the WASM module throws, as JSON in the error's message. */
export type FaultMessage = { message: string,
/** Counts from 1. */
line: number | null, };

/** A number in thousandths. In JSON it has a fraction only if it is not whole. */
export type Figure = number;

export type FileKind = "scenario" | "lesson" | "course" | "answers" | "trace";

/** One bound of a goal, and what the run has for it. */
export type Finding = { text: string, met: boolean, found: string, };

export type GpuState = "free" | "busy" | "outside" | "unhealthy" | "unavailable" | "reserved";

export type Job = { id: JobId,
/** How people write the id: `12`, or `12_3`. */
label: string, name: string,
/** What names this one job in an action. */
handle: string,
/** A position in `Timeline.users`. */
user: number, account: string,
/** As `2 GPUs with 24G, 4 CPUs`. */
asks: string, limit: number | null, submit: number,
/** Null if the job has not ended when the timeline does. */
end: number | null, state: JobState, runs: Array<Run>, };

/** An array takes one id for itself and the next ones for its tasks, in index order. */
export type JobId = number;

export type JobLists = {
/** Time 0, in seconds since the epoch. Other times count from it. It moves between answers. */
origin: number, now: number, running: Array<RunningJob>,
/** The first few, in the order of their turns. */
waiting: Array<QueuedJob>, waiting_count: number,
/** The latest few of the past day. Only a search has them. */
ended: Array<EndedJob>, ended_count: number, };

/** A job's state, or a run's outcome. */
export type JobState = "pending" | "running" | "completed" | "failed" | "cancelled" | "timeout" | "out_of_memory" | "node_fail" | "preempted" | "requeued";

/** One card, or the CPUs that a node gives to jobs without a card. */
export type Lane = { node: string,
/** `ws1:0`, or `ws1 CPUs`. */
label: string,
/** `rtx3090 24G`; empty for CPUs. */
detail: string, kind: "card" | "cpus",
/** The account that owns the card by name. */
owner: string | null,
/** A card has one slot, and a lane of CPUs has one for each CPU. */
slots: number, };

/** What a page shows of a lesson. In its texts, a blank line parts paragraphs. */
export type LessonView = { title: string, text: string,
/** What the student begins with: the scenario without its lesson and its `expect` tables. */
scenario: string,
/** The student's changed scenario, if the file was saved from an attempt. */
attempt: string | null, question: string, choices: Array<string>,
/** A position in `choices`. */
answer: number, explanation: string, task: string, hint: string | null,
/** Shown once the challenge is solved. */
debrief: string | null, };

export type LimitUse = { scope: string, resource: string, used: Figure, max: Figure,
/** `total`, `per_user` or `per_job`. */
per: string,
/** Where it is set. */
place: string,
/** The jobs that count towards it. */
jobs: Array<JobId>,
/** For a budget, when its next period begins. */
renews: number | null, };

/** What `live.json` holds. */
export type Live = {
/** The past day and the expected future. Its last instant is its right edge. */
timeline: Timeline, closed: Array<ClosedTime>, gpus: Array<LiveCard>, nodes: Array<LiveNode>,
/** Their times count from the epoch. */
bookings: Array<BookingView>, people: Array<PersonView>, is_paused: boolean,
/** Time 0, in seconds since the epoch. Other times count from it. It moves between answers. */
origin: number, now: number, running: Array<RunningJob>,
/** The first few, in the order of their turns. */
waiting: Array<QueuedJob>, waiting_count: number,
/** The latest few of the past day. Only a search has them. */
ended: Array<EndedJob>, ended_count: number, };

/** A card, with the cells of `rota gpus`. */
export type LiveCard = { size: string, used: string | null,
/** For each of `outside`. */
outside_sizes: Array<string | null>,
/** As `ws1:0`, which is also the label of its lane on a timeline. */
id: string, type: string, model: string, vram_mib: number, uuid: string, pci: string, state: GpuState, jobs: Array<JobId>, outside: Array<OutsideProcess>, vendor: Vendor,
/** What the jobs that share the card asked for in all, if there are any. */
shared_mib: number | null, shared: boolean,
/** Whether the card is held by a job that is doing nothing with it. */
idle: boolean,
/** The core has no samples, so the server fills in this field and the next. */
used_mib: number | null,
/** From 0 to 100. */
utilisation: number | null,
/** The account that owns the card by name. */
owner: string | null, simulated: boolean,
/** Why the card cannot be given to a job. */
note: string | null, };

/** A node, with the cells and remarks of `rota nodes`. */
export type LiveNode = { free: [string, string, string], remarks: Array<Array<Phrase>>, name: string, state: NodeState, simulated: boolean, gpus: number, gpus_free: number, cpus: number, cpus_free: number, mem_mib: number, mem_free_mib: number,
/** What jobs hold. On a node that is out of use, the rest is not free. */
cpus_used: number, mem_used_mib: number, features: Array<string>, weight: number, partitions: Array<string>, gres: { [key in string]: number }, jobs: Array<JobId>,
/** Why the node sees no cards, or not all of them. */
note: string | null,
/** Why the node is drained. */
reason: string | null, silent_since: number | null, enforcement: Enforcement | null, maintenance: Array<WindowView>,
/** The present or next desk hours, during which the node is one user's alone. */
desk: WindowView | null, };

/** Times are seconds. A wait lasts from submission to the first start, or in a comparison to the
 * start of the run that was not preempted. A job that never started has none. */
export type Metrics = { jobs: number, mean_wait: number, p95_wait: number, max_wait: number, mean_bounded_slowdown: number,
/** The share of all card time within the makespan that jobs held, from 0 to 1. */
gpu_utilisation: number, preemptions: number,
/** From the first submission to the last end. */
makespan: number, };

/** The scheduler's state once everything up to an instant has happened. */
export type Moment = { at: number, running: Array<JobId>,
/** The first few: in the order of their turns, then those that wait for something else. */
waiting: Array<WaitingJob>, waiting_count: number, reservations: Array<Reservation>,
/** Sentences on what happened at the latest instant, which is `happened_at`. */
happened: Array<string>, happened_at: number | null, };

export type NodeState = "up" | "silent" | "down" | "drained";

/** A file that was opened. A trace has been turned into a scenario. */
export type Opened = { kind: FileKind, text: string,
/** What was assumed or left out. */
notes: Array<string>, };

/** A compute process that was not given the card. */
export type OutsideProcess = { pid: number, user: string | null, vram_mib: number | null,
/** The job that the process belongs to, if that job was given other cards. */
job: JobId | null, };

/** A whole run. Times here and in each `Moment` are seconds since the simulation began. */
export type Overview = { title: string | null, timeline: Timeline, metrics: Metrics, refused: Array<Refused>, actions: Array<ActionView>,
/** Each way in which the run differs from an `expect`. The cases are not among them. */
unmet: Array<string>,
/** Order, backfill and placement. */
settings: Array<Choice>,
/** Everyone who could act. */
people: Array<Person>, accounts: Array<string>,
/** The submit policy, if it is written in the scenario. */
policy: string | null,
/** A case passes if it has no differences. */
cases: Array<CaseResult>, };

/** How one user or account fares. */
export type Party = { name: string, before: Waits, after: Waits, verdict: WaitChange, };

export type Person = { name: string,
/** As `admin` or `coordinates optics`, or empty. */
role: string, };

export type PersonView = { name: string, running: number, waiting: number,
/** A shared card counts as its fraction. */
gpus: Figure, limits: Array<Allowance>, };

/** Part of a sentence. A terminal and a browser each write a time in their own zone. */
export type Phrase = string | number;

/** A kind of workload that the generator can make. */
export type PresetView = { name: string, about: string, };

export type QueuedJob = { reason: Reason | null,
/** More than 1 for the tasks of an array. */
count: number,
/** Its place among all waiting jobs, from 1. */
position: number,
/** When it is expected to start, going by time limits. */
start: number | null,
/** Going by past runs, if it has no `start`. */
likely_start: number | null,
/** How long it is until either. */
wait: string | null, id: JobId, label: string, name: string, user: string, asks: string, state: string,
/** Where it runs, or why it waits. */
detail: string, };

export type Reason = "resources" | "priority" | "limit" | "held" | "dependency" | "begin_time" | "preempting" | "node_unavailable";

export type Refused = { name: string, message: string, };

/** Room that is kept for a waiting job. A null time is unknown, or never comes. */
export type Reservation = { id: JobId, start: number | null, end: number | null,
/** If it has no `start`: the likely start of `why`, or else the prediction that it is planned on. */
likely_start: number | null, at: Array<[number, number, number]>, };

/** The second rules of a comparison. */
export type RulesB = {
/** Rules A, from which `text` differs. */
base: string, text: string, differences: Array<Difference>, };

export type Run = { start: number, end: number,
/** The work of a run that ends as `preempted`, `requeued` or `timeout` is lost. */
outcome: JobState,
/** Each is a lane's position, the first slot and the number of slots. */
at: Array<[number, number, number]>, backfilled: boolean,
/** The positions of the lanes whose cards were borrowed from an owner or a booking. */
borrowed: Array<number>,
/** When the run was told to stop for `preempted_by`. Its grace lasts from then to `end`. */
preempted_at: number | null, preempted_by: JobId | null, };

export type RunningJob = {
/** How long it has run, and its limit, as `5m10s/2h`. */
time: string,
/** How long it may still run, going by its limit and by any order to stop. */
left: string | null,
/** The job that it is being preempted for. */
preempted_by: string | null, id: JobId, label: string, name: string, user: string, asks: string, state: string,
/** Where it runs, or why it waits. */
detail: string, };

export type Timeline = { lanes: Array<Lane>,
/** Those who submit jobs. A position here decides a colour, so it should outlast a change of jobs. */
users: Array<string>,
/** In id order. */
jobs: Array<Job>, bookings: Array<Booking>,
/** Every instant at which something happens, rising. */
instants: Array<number>, };

/** How to read a table of jobs. */
export type TraceOptions = {
/** For dates such as 01/02/2026. */
dates: DateOrder | null,
/** Which rows to take, each as `cluster=11cb48`. */
only: Array<string>,
/** Each as `user=owner`: a field, and the heading of its column. */
columns: Array<string>, };

export type Vendor = "nvidia" | "amd" | "intel";

export type Verb = "cancel" | "hold" | "release" | "requeue" | "promote" | "why";

export type Verdict = { solved: boolean, goals: Array<Finding>,
/** Changes that the challenge does not allow, and jobs that no longer complete. */
objections: Array<string>,
/** The values that the challenge lets the student set. */
knobs: Array<Choice>,
/** The student's actions, and each change that the challenge does not allow. */
changes: Array<Change>, };

export type WaitChange = "gains" | "loses" | "same" | "mixed";

export type WaitingJob = { id: JobId, reason: Reason | null, promoted: boolean, };

/** A wait here lasts until the start of the run that was not preempted, so lost work counts. */
export type Waits = { jobs: number,
/** Jobs that were refused or never started. They have no wait. */
unstarted: number,
/** Jobs that were stopped at their time limit. */
timed_out: number, mean_wait: number, max_wait: number, gpu_hours: number, };

/** The answer of `rota why`. A job that is not waiting has only a text. */
export type Why = { reason: Reason | null, text: string, blocked_by: Array<JobId>, limit: LimitUse | null,
/** Going by time limits. */
estimated_start: number | null,
/** Going by each user's past runs. */
likely_start: number | null,
/** Options for `rota update`, each of which would start it now. */
sooner: Array<string>, };

export type WindowView = { from: number, until: number,
/** For desk hours, the user. */
reason: string, };
