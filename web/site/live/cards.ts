// A tile for each card: its state, who has it, and how much of it is in use.

import type { GpuView, OutsideProcess } from "../api";
import { type Child, card, h, refresh } from "../dom";
import { duration, jobTitle, sentence } from "../format";
import { swatch } from "../timeline/legend";
import { nextChange } from "./bookings";
import { type Cluster, CONDITIONS, conditionOf, type Panel } from "./cluster";

const memory = (mib: number) => (mib < 1024 ? `${mib}M` : `${Number((mib / 1024).toFixed(1))}G`);
const dotted = (...parts: (string | false | null)[]) => parts.filter(Boolean).join(" · ");

function holder(id: number, { jobs, timeline, now }: Cluster): HTMLElement {
  const job = jobs.get(id);
  if (!job) return h("p", {}, `Job ${id}`);
  const run = job.runs.findLast(({ outcome }) => outcome === "running");
  const left = run && job.limit !== null ? Math.max(run.end - now, 0) : null;
  const time =
    left === null ? "no time limit" : `up to ${duration(Math.ceil(left / 60) * 60, 2)} left`;
  const who = h("small", {}, dotted(timeline.users[job.user] ?? null, time));
  return h("p", { class: "holder" }, swatch(job.user), jobTitle(job), who);
}

function outsider({ pid, user, vram_mib, job }: OutsideProcess, { jobs }: Cluster): HTMLElement {
  const of = job !== null && `from job ${jobs.get(job)?.label ?? job}`;
  const facts = dotted(
    user ?? "unknown user",
    `pid ${pid}`,
    vram_mib !== null && memory(vram_mib),
    of,
  );
  return h("p", { class: "holder" }, "Outside process", h("small", {}, facts));
}

/** The booking that has the card now, or else the next that will. */
function booked({ id }: GpuView, cluster: Cluster): Child {
  const booking = cluster.bookings.find(({ cards }) => cards.includes(id));
  if (!booking) return null;
  const text = `Booked ${nextChange(booking, cluster)}`;
  const whose = h("small", {}, `${booking.name}, for ${booking.holders}`);
  return h("p", { class: booking.active ? "holder booked active" : "holder booked" }, text, whose);
}

function gauge(label: string, value: number, max: number, text: string): Child[] {
  const meter = h("meter", { value, max, "aria-label": label });
  return [h("small", {}, label), meter, h("small", {}, text)];
}

function gauges({ used_mib, vram_mib, utilisation }: GpuView): Child {
  const rows = [
    used_mib !== null &&
      gauge("Memory", used_mib, vram_mib, `${memory(used_mib)} of ${memory(vram_mib)}`),
    utilisation !== null && gauge("Use", utilisation, 100, `${Math.round(utilisation)}%`),
  ].flatMap((row) => row || []);
  return rows.length > 0 && h("div", { class: "gauges" }, ...rows);
}

function tile(gpu: GpuView, cluster: Cluster): HTMLElement {
  const condition = conditionOf(gpu);
  const { word, shape } = CONDITIONS[condition];
  const badge = h(
    "span",
    { class: "state" },
    h("span", { "aria-hidden": "true" }, `${shape} `),
    sentence(word),
  );
  const kind = dotted(
    `${gpu.type} ${memory(gpu.vram_mib)}`,
    gpu.owner && `owned by ${gpu.owner}`,
    gpu.shared && "shared",
    gpu.simulated && "simulated",
  );
  return h(
    "li",
    { class: `gpu ${condition}-card`, "aria-label": gpu.id },
    h(
      "div",
      {},
      h("div", { class: "row spread" }, h("strong", {}, gpu.id), badge),
      h("small", {}, kind),
    ),
    gpu.note && h("p", { class: "note" }, gpu.note),
    ...gpu.jobs.map((id) => holder(id, cluster)),
    gpu.idle && h("p", { class: "idle" }, "Held but idle"),
    ...gpu.outside.map((process) => outsider(process, cluster)),
    booked(gpu, cluster),
    gauges(gpu),
  );
}

export function cards(): Panel {
  const list = h("ul", { class: "gpus" });
  const none = h("p", { class: "muted" }, "No node has reported a GPU.");
  const show = (cluster: Cluster) => {
    none.hidden = cluster.gpus.length > 0;
    refresh(list, ...cluster.gpus.map((gpu) => tile(gpu, cluster)));
  };
  return { element: card("Cards", "", list, none), show };
}
