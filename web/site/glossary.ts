// What the page's terms mean. `terms.ts` shows these meanings where the terms are met.

export interface Term {
  name: string;
  meaning: string;
  /** The forms in which running text uses it. A word that also has an everyday sense has none. */
  forms?: RegExp;
  /** The key of a scenario that sets it. */
  key?: RegExp;
  /** The meaning of each word that the key takes. */
  values?: Record<string, string>;
}

const ORDERS = {
  fairshare: "Fair share: whoever has lately used the least goes first.",
  fifo: "First in, first out: jobs take turns in the order in which they arrive.",
  "short-first": "The job that is expected to need the least card time goes first.",
};

const BACKFILLS = {
  easy: "The first waiting job reserves its cards. A later job may pass if it cannot delay that one.",
  none: "No job passes one that waits for cards, even if some stand idle.",
  conservative:
    "Every waiting job reserves its cards. A later job may pass if it cannot delay any of them.",
  predict:
    "Like easy, but where jobs have no time limit, it predicts their length from their users' past jobs.",
};

const PLACEMENTS = {
  pack: "A job gets the smallest cards that suit it, on the fullest machine.",
  "first-fit": "A job gets the first cards in the list that suit it.",
  spread: "A job goes to the machine that is least in use.",
};

const SETTINGS: Term[] = [
  {
    name: "Order",
    meaning: "The rule that decides whose turn it is.",
    key: /^scheduler\.order$/,
    values: ORDERS,
  },
  {
    name: "Backfill",
    meaning:
      "Starting a later job ahead of its turn, on cards that would stand idle while an earlier job waits for more.",
    forms: /backfill(?:s|ed|ing)?/,
    key: /^scheduler\.backfill$/,
    values: BACKFILLS,
  },
  {
    name: "Placement",
    meaning: "The rule that chooses which of the free cards a job gets.",
    forms: /placement/,
    key: /^scheduler\.placement$/,
    values: PLACEMENTS,
  },
  { name: "fifo", meaning: ORDERS.fifo, forms: /fifo/ },
  { name: "fairshare", meaning: ORDERS.fairshare, forms: /fair ?share/ },
  { name: "short-first", meaning: ORDERS["short-first"], forms: /short-first/ },
  { name: "conservative", meaning: BACKFILLS.conservative, forms: /conservative/ },
  { name: "first-fit", meaning: PLACEMENTS["first-fit"], forms: /first-fit/ },
  {
    name: "Time limit",
    meaning:
      "The longest that a job may run, such as 90m or 2h30m. It is stopped then, done or not.",
    forms: /time limits?/,
    key: /^jobs\..*\.time$/,
  },
  {
    name: "max_wait",
    meaning:
      "Under fair share, whoever has waited this long without a turn goes first. Write it as 12h or 3d.",
    forms: /max_wait/,
    key: /^scheduler\.max_wait$/,
  },
  {
    name: "Shares",
    meaning:
      "An account's weight under fair share, as a whole number. Twice the shares earn twice the card time.",
    forms: /(?<=(?:its|the|equal|their|'s) )shares/,
    key: /\.shares$/,
  },
  {
    name: "Cap",
    meaning: "The most that may be held at once. A job that would exceed it waits.",
    forms: /caps?/,
    key: /(?:^|\.)limits\./,
  },
  {
    name: "no_requeue",
    meaning:
      "If true, the job must never be stopped and started again, so it borrows no card that could be taken back.",
    forms: /no[_-]requeue/,
    key: /\.no_requeue$/,
  },
  {
    name: "guest_min_run",
    meaning: "How long a guest may run before the owner can take its card back, such as 30m.",
    forms: /guest_min_run/,
    key: /\.guest_min_run$/,
  },
  {
    name: "Grace",
    meaning: "The time that a job gets to save its work, after it is told to stop.",
    forms: /grace/,
    key: /^scheduler\.grace$/,
  },
];

export const ACTIONS: Term[] = [
  { name: "Cancel", meaning: "End a job for good, whether it waits or runs." },
  { name: "Hold", meaning: "Keep a waiting job from starting, for a while or until its release." },
  { name: "Release", meaning: "End a hold, so that the job can take its turn." },
  {
    name: "Requeue",
    meaning: "Stop a running job and put it back in the queue. It starts over.",
    forms: /requeue[ds]?/,
  },
  {
    name: "Promote",
    meaning:
      "Move a waiting job ahead of the others that you are responsible for: your own, your group's as its coordinator, or everyone's as an admin.",
    forms: /promot(?:e[ds]?|ions?)/,
  },
];

const IDEAS: Term[] = [
  {
    name: "Scheduler",
    meaning: "The program that decides when each job starts, and on which cards.",
    forms: /scheduler/,
  },
  {
    name: "Card",
    meaning: "One GPU: a graphics processor with its own memory, on which models are trained.",
    forms: /cards?/,
  },
  {
    name: "GPU memory",
    meaning: "The memory on a card, such as 24G. A job runs only on a card that has enough.",
    forms: /GPU memory|vram/,
    key: /\.vram$/,
  },
  {
    name: "GPU hour",
    meaning: "One card, held for one hour. Two cards for three hours are six GPU hours.",
    forms: /GPU hours?/,
  },
  { name: "Node", meaning: "One of the lab's machines.", forms: /nodes?/ },
  {
    name: "Partition",
    meaning: "A named set of machines, with rules of its own for the jobs that are sent to it.",
    forms: /partitions?/,
  },
  {
    name: "QOS",
    meaning: "Quality of service: a named class of jobs, with its own priority and caps.",
    forms: /QOS/,
  },
  {
    name: "Account",
    meaning: "A group of users, such as a project. Each job counts towards one account.",
    forms: /accounts?/,
  },
  {
    name: "Admin",
    meaning: "Someone who runs the lab, and may act on anyone's jobs. The user root is always one.",
    forms: /admins?/,
  },
  {
    name: "Coordinator",
    meaning: "Someone who may act on all the jobs of one account.",
    forms: /coordinators?/,
  },
  {
    name: "Reservation",
    meaning:
      "Cards that are set aside for a waiting job, from the time when it can have them all. Until then, others may use them.",
    forms: /reserv(?:e[ds]?|ations?)/,
  },
  {
    name: "Starvation",
    meaning: "A job waits and waits, because others keep being put ahead of it.",
    forms: /starvation/,
  },
  {
    name: "Ageing",
    meaning: "Moving a job forward because it has waited for long.",
    forms: /age?ing/,
  },
  {
    name: "Fragmentation",
    meaning: "Enough cards are free, but they are scattered over machines in pieces too small.",
    forms: /fragmentation/,
  },
  {
    name: "Preemption",
    meaning:
      "The scheduler stops a running job, because another has a better claim to its cards. The stopped job goes back to the queue.",
    forms: /preempt(?:s|ed|ing|ions?)?/,
  },
  {
    name: "Checkpoint",
    meaning:
      "A copy of a job's progress, saved to disk. A job that is stopped can go on from its last one, and need not start over.",
    forms: /checkpoints?/,
  },
  {
    name: "Lost work",
    meaning: "A run that was stopped before its end: preempted, requeued, or at its time limit.",
    forms: /lost work/,
  },
  {
    name: "Owner",
    meaning: "An account that has first claim on certain cards, often because it bought them.",
    forms: /owners?|owned/,
  },
  {
    name: "Borrowing",
    meaning:
      "Running as a guest on an idle card that someone else owns or has booked. The guest is preempted when they need it.",
    forms: /borrow(?:s|ed|er|ing)?|guests?/,
  },
  {
    name: "Booking",
    meaning: "A promise of cards to someone, its holder, from one time to another.",
    forms: /bookings?|booked/,
  },
  {
    name: "Interactive job",
    meaning: "A job in which a person works live, such as a shell or a notebook.",
    forms: /interactive jobs?/,
  },
  {
    name: "Notebook",
    meaning:
      "An interactive job in which a person runs code from a web page. It holds its card even while nobody types.",
    forms: /notebooks?/,
  },
  {
    name: "Batch job",
    meaning: "A job that runs a script from start to end, with nobody watching.",
    forms: /batch jobs?/,
  },
  {
    name: "Sweep",
    meaning: "Many similar jobs that try one experiment with different settings.",
    forms: /(?<=(?:a|the) )sweep/,
  },
  {
    name: "Slurm",
    meaning: "The scheduler of most large clusters. Rota understands its commands and policies.",
    forms: /Slurm(?![._]\w)/,
  },
  {
    name: "TOML",
    meaning: "The format of a scenario's text: lines of key = value, under [headings].",
    forms: /TOML/,
  },
];

const POLICIES: Term[] = [
  {
    name: "Submit policy",
    meaning:
      "A script that sees each job as it is submitted, and may change it or refuse it. It is written in Lua.",
    forms: /submit polic(?:y|ies)/,
  },
  {
    name: "Lua",
    meaning:
      "A small programming language. In it, == tests whether two values are equal, ~= whether they differ, and = sets a value. A choice is written: if … then … end.",
    forms: /Lua/,
  },
  {
    name: "job_desc",
    meaning:
      "The job, as a policy sees it. job_desc.time_limit is its limit in minutes, and job_desc.script is nil if it is interactive.",
    forms: /job_desc/,
  },
  { name: "nil", meaning: "Lua's word for no value at all.", forms: /nil/ },
  {
    name: "slurm.NO_VAL",
    meaning:
      "What a policy finds in place of a number that the user did not give. It is a very large number, and is not nil.",
    forms: /(?:slurm\.)?NO_VAL/,
  },
  {
    name: "slurm.SUCCESS",
    meaning: "What a policy returns to accept a job. To refuse one, it returns slurm.ERROR.",
    forms: /slurm\.SUCCESS/,
  },
  {
    name: "Case",
    meaning: "A small test of a policy: one job, and what the policy should make of it.",
    forms: /(?<=(?:two|its|the|every) )cases?/,
  },
];

export const FIGURES: Term[] = [
  {
    name: "GPU utilisation",
    meaning:
      "The share of all card time that jobs held, from the first submission to the last end.",
  },
  { name: "Mean wait", meaning: "The average time from a job's submission to its start." },
  { name: "95% start within", meaning: "The wait that only one job in twenty exceeds." },
  { name: "Longest wait", meaning: "The longest time from any job's submission to its start." },
  {
    name: "Mean slowdown",
    meaning:
      "A job's wait plus its run, divided by its run, on average. At 1 nobody waits, and at 2 jobs wait as long as they run.",
  },
  { name: "All done in", meaning: "The time from the first submission to the last end." },
];

export const GLOSSARY = [...SETTINGS, ...ACTIONS, ...IDEAS, ...POLICIES, ...FIGURES];

/** The term for a path such as `scheduler.order`. */
export const termOfKey = (path: string) => GLOSSARY.find(({ key }) => key?.test(path));
