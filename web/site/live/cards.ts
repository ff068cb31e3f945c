// A tile for each card: its state, who has it, and how much of it is and has been in use.

import type { LiveCard, OutsideProcess, WindowView } from "../api";
import { type Child, card, h } from "../dom";
import { sentence } from "../format";
import { nextChange } from "./bookings";
import { type Cluster, dotted, nodeOf, type Panel, STATES, swatchOf } from "./cluster";
import { timeLeft } from "./jobs";
import { patch } from "./patch";
import { Question } from "./question";
import { pastDay, type Step } from "./use";

const USE_INTERVAL_SECONDS = 60;

function holder(id: number, cluster: Cluster): HTMLElement {
  const job = cluster.running.find((job) => job.id === id);
  if (!job) return h("p", {}, `Job ${id}`);
  const facts = h("small", {}, dotted(job.user, timeLeft(job)));
  return h(
    "p",
    { class: "holder" },
    swatchOf(job.user, cluster),
    `${job.name} #${job.label}`,
    facts,
  );
}

function outsider({ pid, user, job }: OutsideProcess, size: string | null, { jobs }: Cluster) {
  const of = job !== null && `from job ${jobs.get(job)?.label ?? job}`;
  const facts = dotted(user ?? "unknown user", `pid ${pid}`, size, of);
  return h("p", { class: "holder" }, "Outside process", h("small", {}, facts));
}

/** The booking that has the card now, or else the next that will. */
function booked({ id }: LiveCard, cluster: Cluster): Child {
  const booking = cluster.bookings.find(({ cards }) => cards.includes(id));
  if (!booking) return null;
  const text = `Booked ${nextChange(booking, cluster)}`;
  const whose = h("small", {}, `${booking.name}, for ${booking.holders}`);
  return h("p", { class: booking.active ? "holder booked active" : "holder booked" }, text, whose);
}

/** The maintenance or the desk hours that close the card's node now, or else will next. */
function closing({ id }: LiveCard, cluster: Cluster): Child {
  const { maintenance = [], desk = null } = nodeOf(id, cluster) ?? {};
  const now = cluster.origin + cluster.now;
  const all: WindowView[] = [...maintenance, ...(desk ? [desk] : [])];
  const next = all.filter(({ until }) => until > now).sort((a, b) => a.from - b.from)[0];
  if (!next) return null;
  const what = next === desk ? `${desk.reason}'s alone` : "Maintenance";
  const attributes = { class: "holder closing" };
  if (next.from <= now) return h("p", attributes, `${what} until ${cluster.date(next.until)}`);
  const whose = next === desk ? "Anyone else's job" : "A job";
  const rule = h("small", {}, `${whose} needs a time limit that ends by then.`);
  return h("p", attributes, `${what} from ${cluster.date(next.from)}`, rule);
}

function gauge(label: string, value: number, max: number, text: string): Child[] {
  const meter = h("meter", { value, max, "aria-label": label });
  return [h("small", {}, label), meter, h("small", {}, text)];
}

function gauges({ used_mib, vram_mib, used, size, utilisation }: LiveCard): Child {
  const rows = [
    used_mib !== null && gauge("Memory", used_mib, vram_mib, `${used} of ${size}`),
    utilisation !== null && gauge("Use", utilisation, 100, `${utilisation}%`),
  ].flatMap((row) => row || []);
  return rows.length > 0 && h("div", { class: "gauges" }, ...rows);
}

function tile(gpu: LiveCard, steps: Step[], cluster: Cluster): HTMLElement {
  const { word, shape } = STATES[gpu.state];
  const badge = h(
    "span",
    { class: "state" },
    h("span", { "aria-hidden": "true" }, `${shape} `),
    sentence(word),
  );
  const kind = dotted(
    `${gpu.type} ${gpu.size}`,
    gpu.owner && `owned by ${gpu.owner}`,
    gpu.shared && "shared",
    gpu.simulated && "simulated",
  );
  return h(
    "li",
    { class: `gpu ${gpu.state}-card`, "aria-label": gpu.id },
    h(
      "div",
      {},
      h("div", { class: "row spread" }, h("strong", {}, gpu.id), badge),
      h("small", {}, kind),
    ),
    gpu.note && h("p", { class: "note" }, gpu.note),
    ...gpu.jobs.map((id) => holder(id, cluster)),
    gpu.idle && h("p", { class: "idle" }, "Held but idle"),
    ...gpu.outside.map((one, nth) => outsider(one, gpu.outside_sizes[nth] ?? null, cluster)),
    booked(gpu, cluster),
    closing(gpu, cluster),
    gauges(gpu),
    pastDay(gpu, steps, cluster),
  );
}

export function cards(): Panel {
  const list = h("ul", { class: "gpus" });
  const none = h("p", { class: "muted" }, "No node has reported a GPU.");
  let shown: Cluster | null = null;
  let asked = Number.NEGATIVE_INFINITY;
  const draw = () => {
    const cluster = shown;
    if (!cluster) return;
    none.hidden = cluster.gpus.length > 0;
    patch(list, ...cluster.gpus.map((gpu) => tile(gpu, use.answer?.[gpu.uuid] ?? [], cluster)));
  };
  const use = new Question<Record<string, Step[]>>(draw);
  const show = (cluster: Cluster) => {
    shown = cluster;
    const now = cluster.origin + cluster.now;
    if (Math.abs(now - asked) >= USE_INTERVAL_SECONDS) {
      asked = now;
      use.ask("use.json");
    }
    draw();
  };
  return { element: card("Cards", "", list, none), show };
}
