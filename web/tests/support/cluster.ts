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
    uuid: `GPU-${id}`,
    vram_mib,
    size: `${vram_mib / 1024}G`,
    used: "0M",
    outside_sizes: [],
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
  const untroubled = { reason: null, note: null, remarks: [], maintenance: [], desk: null };
  return { name, state: "up", jobs: [], free: ["2/2", "16/16", "64G/64G"], ...untroubled, ...size };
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
    closed: [],
    people: [],
    running: [],
    ended: [],
    ended_count: 0,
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
    { jobs: [4], used_mib: 18842, used: "18.4G", utilisation: 97 },
    { jobs: [5], used_mib: 512, used: "512M", idle: true },
    { jobs: [6, 7], used_mib: 11264, used: "11G", utilisation: 54, shared: true },
    {
      state: "outside",
      outside,
      outside_sizes: ["3G"],
      used_mib: 3072,
      used: "3G",
      utilisation: 31,
    },
    { jobs: [3], used_mib: 72000, used: "70.3G", utilisation: 100 },
    { jobs: [3], used_mib: 71000, used: "69.3G", utilisation: 99 },
  ];
  for (const [card, use] of uses.entries()) Object.assign(live.gpus[card], { state: "busy" }, use);
  const row = (id, more) => {
    const { label, name, user, asks, state } = live.timeline.jobs[id - 1];
    return { id, label, name, user: USERS[user], asks, state, ...more };
  };
  const runs = (id, detail, time, left) => row(id, { detail, time, left, preempted_by: null });
  live.running = [
    runs(3, "big:0,1", "4h/6h", "2h"),
    runs(4, "ws1:0", "3h/4h", "1h"),
    runs(5, "ws1:1 (idle)", "2h", null),
    runs(6, "ws2:0", "1h/4h", "3h"),
    runs(7, "ws2:0", "30m/2h", "1h30m"),
  ];
  const waits = (reason, position, count, hours) => {
    const [start, wait] = hours ? [NOW + hours * HOUR, `${hours}h`] : [null, null];
    return { reason, detail: reason, position, count, start, likely_start: null, wait };
  };
  live.waiting = [
    row(8, waits("resources", 1, 1, 2)),
    row(9, waits("priority", 2, 40, 1)),
    row(9, { id: 49, label: "49", name: "report", user: "bo", ...waits("held", 42, 1, null) }),
  ];
  const cap = { scope: "account optics", is_total: false, used: 2, max: 2, text: "2 of 2 GPUs" };
  live.people = USERS.map((name) => ({ name, running: 1, waiting: 0, gpus: 2, limits: [cap] }));
  live.waiting_count = 45;
  return live;
}

export function sick() {
  const live = busy();
  live.timeline.jobs[4] = job(5, "notebook", "chen", [1], -2, -0.4, "failed");
  const unread = { jobs: [], outside: [], idle: false, used_mib: null, utilisation: null };
  Object.assign(live.gpus[1], unread, { state: "unhealthy", note: "it has fallen off the bus" });
  Object.assign(live.gpus[3], unread, {
    state: "unavailable",
    note: "its node is drained by pat: new power supply",
  });
  const reason = "drained by pat: new power supply";
  Object.assign(live.nodes[1], { state: "drained", reason, remarks: [[reason]], jobs: [6, 7] });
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
