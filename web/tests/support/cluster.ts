// States of a made-up lab, as live.json gives them. The present is 14:00 UTC on 3 March 2027.
export const HOUR = 3600;
export const NOW = 24 * HOUR;
const EDGE = NOW + 8 * HOUR;
const CARDS = ["ws1:0", "ws1:1", "ws2:0", "ws2:1", "big:0", "big:1"];
const USERS = ["ann", "bo", "chen", "dara"];

function gpu(id: string) {
  const [type, vram_mib] = id.startsWith("big") ? ["a100", 81920] : ["rtx3090", 24576];
  const owner = id === "ws2:1" ? "optics" : null;
  const unused = { jobs: [], outside: [], note: null, used_mib: 0, utilisation: 0 };
  return {
    id,
    type,
    vram_mib,
    state: "free",
    owner,
    simulated: false,
    shared: false,
    idle: false,
    ...unused,
  };
}

function node(name: string) {
  const size = { gpus: 2, gpus_free: 2, cpus: 16, cpus_free: 16 };
  return { name, state: "up", simulated: false, reason: null, note: null, ...size };
}

export function idle() {
  const gpus = CARDS.map(gpu);
  const lanes = gpus.map(({ id, type, vram_mib, owner }) => {
    const detail = `${type} ${vram_mib / 1024}G`;
    return { node: id.split(":")[0], label: id, detail, kind: "card", owner, slots: 1 };
  });
  return {
    origin: Date.UTC(2027, 2, 3, 14) / 1000 - NOW,
    now: NOW,
    timeline: { lanes, users: [], jobs: [], bookings: [], instants: [0, EDGE] },
    gpus,
    nodes: ["ws1", "ws2", "big"].map(node),
    bookings: [],
    waiting: [],
    waiting_count: 0,
  };
}

/** `from` and `to` are hours from the present. Without a `to`, the job has no time limit. */
function job(id, name, user, lanes, from, to = null, outcome = "running") {
  const [start, end] = [NOW + from * HOUR, to === null ? EDGE : NOW + to * HOUR];
  const at = lanes.map((lane) => [lane, 0, 1]);
  const plain = { backfilled: false, borrowed: [], preempted_at: null, preempted_by: null };
  return {
    id,
    label: String(id),
    name,
    handle: "",
    user: USERS.indexOf(user),
    account: "lab",
    asks: lanes.length === 1 ? "1 GPU, 4 CPUs" : `${lanes.length} GPUs, 8 CPUs`,
    limit: to === null ? null : end - start,
    submit: Math.min(start, NOW) - 600,
    end: end <= NOW ? end : null,
    state: from > 0 ? "pending" : outcome,
    runs: [{ start, end, outcome, at, ...plain }],
  };
}

export function busy() {
  const live = idle();
  live.timeline.users = [...USERS];
  live.timeline.jobs = [
    job(1, "prepare", "chen", [0], -5.5, -3.2, "completed"),
    job(2, "ablation", "dara", [2], -5, -1.5, "timeout"),
    job(3, "pretrain", "ann", [4, 5], -4, 2),
    job(4, "finetune", "bo", [0], -3, 1),
    job(5, "notebook", "chen", [1], -2),
    job(6, "serve", "dara", [2], -1, 3),
    job(7, "eval", "bo", [2], -0.5, 1.5),
    job(8, "distil", "dara", [4, 5], 2, 5),
    job(9, "sweep", "ann", [0], 1, 3),
  ];
  const outside = [{ pid: 4242, user: "eve", vram_mib: 3072, job: null }];
  const uses = [
    { jobs: [4], used_mib: 18841, utilisation: 97 },
    { jobs: [5], used_mib: 512, idle: true },
    { jobs: [6, 7], used_mib: 11264, utilisation: 54, shared: true },
    { state: "outside", outside, used_mib: 3072, utilisation: 31 },
    { jobs: [3], used_mib: 72000, utilisation: 100 },
    { jobs: [3], used_mib: 71000, utilisation: 99 },
  ];
  for (const [card, use] of uses.entries()) Object.assign(live.gpus[card], { state: "busy" }, use);
  const asks = "1 GPU, 4 CPUs";
  live.waiting = [
    {
      id: 8,
      label: "8",
      name: "distil",
      user: "dara",
      asks: "2 GPUs, 8 CPUs",
      reason: "resources",
      count: 1,
      start: NOW + 2 * HOUR,
    },
    {
      id: 9,
      label: "9",
      name: "sweep",
      user: "ann",
      asks,
      reason: "priority",
      count: 40,
      start: NOW + HOUR,
    },
    {
      id: 49,
      label: "49",
      name: "report",
      user: "bo",
      asks,
      reason: "held",
      count: 1,
      start: null,
    },
  ];
  live.waiting_count = 45;
  return live;
}

export function sick() {
  const live = busy();
  live.timeline.jobs[4] = job(5, "notebook", "chen", [1], -2, -0.4, "failed");
  const unread = { jobs: [], outside: [], idle: false, used_mib: null, utilisation: null };
  Object.assign(live.gpus[1], unread, { state: "unhealthy", note: "it has fallen off the bus" });
  Object.assign(live.gpus[3], unread, { state: "free" });
  Object.assign(live.nodes[1], { state: "drained", reason: "new power supply" });
  return live;
}

/** Ann's booking is in force and has moved, and a weekly class begins in three hours. */
export function booked() {
  const live = busy();
  const book = (name, holders, lanes, hours, every, notes) => {
    const times = hours.map((hour) => NOW + hour * HOUR);
    const [from, until] = times.map((time) => live.origin + time);
    const cards = lanes.map((lane) => CARDS[lane]);
    const both = { name, holders, every };
    const active = hours[0] <= 0;
    live.bookings.push({ ...both, gpus: cards.length, cards, from, until, active, notes });
    live.timeline.bookings.push({ ...both, cards: cards.join(" and "), lanes, times: [times] });
  };
  book("paper", "ann", [4, 5], [-4.5, 20], null, ["has moved from ws2:0 to big:1"]);
  book("class", "@students", [0, 1], [3, 5], "Wed 17:00-19:00", []);
  return live;
}

/** The same state as the server gives it `seconds` later, when time 0 has moved by as much. */
export function later(live, seconds: number) {
  live.origin += seconds;
  for (const { runs } of live.timeline.jobs) {
    for (const run of runs)
      Object.assign(run, { start: run.start - seconds, end: run.end - seconds });
  }
  return live;
}
