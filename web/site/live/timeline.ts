// The past day, the present and the expected starts, on the playground's timeline.
import type { Job, Lane, Run } from "../api";
import { button, h, input } from "../dom";
import { jobTitle, sentence } from "../format";
import { Chart } from "../timeline/chart";
import { describeBar } from "../timeline/describe";
import { steer } from "../timeline/gestures";
import type { Closure, Reality } from "../timeline/layout";
import { Legend, OF_A_CLUSTER, swatch } from "../timeline/legend";
import type { Overlay } from "../timeline/overlay";
import { zoomButtons } from "../timeline/zoom";
import { type Cluster, type Panel, STATES } from "./cluster";
import { Follower } from "./follower";
import { patch } from "./patch";
import { Explanation } from "./why";

const LABEL =
  "Timeline of jobs on each card. The cards, the queue and the bookings give the present in text.";

/** What keeps jobs off a lane with no end in sight: its card's own trouble, or else its node's. */
function lasting(lane: Lane, { gpus, nodes, timeline, jobs, now }: Cluster): Closure[] {
  const gpu = gpus.find(({ id }) => id === lane.label);
  const open = { from: now, until: Number.POSITIVE_INFINITY, fault: false };
  if (gpu?.state === "unhealthy") return [{ ...open, text: `Unhealthy: ${gpu.note}`, fault: true }];
  if (gpu?.state === "outside") return [{ ...open, text: sentence(STATES.outside.word) }];
  const node = nodes.find(({ name }) => name === lane.node);
  // Maintenance also makes a node `drained`, but has an end.
  const drain = node?.reason?.startsWith("drained") && node.reason;
  const why = node?.state === "silent" || node?.state === "down" ? node.state : drain;
  if (!why) return [];
  // The jobs that are there go on.
  const index = timeline.lanes.indexOf(lane);
  const runs = (node?.jobs ?? []).flatMap((id) => jobs.get(id)?.runs ?? []);
  const ends = runs.filter(({ at }) => at.some(([on]) => on === index)).map(({ end }) => end);
  return [{ ...open, from: Math.max(now, ...ends), text: sentence(why) }];
}

function closures(cluster: Cluster): Map<string, Closure[]> {
  const of = (lane: Lane): [string, Closure[]] => {
    const endless = lasting(lane, cluster);
    const until = endless[0]?.from ?? Number.POSITIVE_INFINITY;
    const planned = cluster.closed
      .filter(({ node, from }) => node === lane.node && Math.max(from, cluster.now) < until)
      .map((time) => ({
        ...time,
        until: Math.min(time.until, until),
        text: time.what,
        fault: false,
      }));
    return [lane.label, [...planned, ...endless]];
  };
  return new Map(cluster.timeline.lanes.map(of));
}

/** A waiting job may be expected this very second. */
const isExpected = (job: Job, run: Run, now: number) =>
  run.start > now || (job.state === "pending" && run.end > now);

function realityOf(cluster: Cluster): Reality {
  const { clock, now } = cluster;
  return {
    clock,
    closures: closures(cluster),
    isExpected: (job, run) => isExpected(job, run, now),
  };
}

/** What the tooltip says of the job's last run, since a touch screen has no tooltips. */
function caption(job: Job | undefined, { timeline, clock, now }: Cluster): HTMLElement | false {
  if (timeline.jobs.length === 0) {
    const hint = h("code", {}, "rota run -G 1 -- COMMAND");
    return h("p", { class: "muted" }, "No job has run in the past day. Start one with ", hint, ".");
  }
  const run = job?.runs.at(-1);
  if (!job || !run) return false;
  const bar = { job, run, borrowed: run.borrowed.length > 0, expected: isExpected(job, run, now) };
  const text = describeBar(bar, timeline.users, clock).filter(Boolean).join(" · ");
  return h("p", {}, swatch(job.user), h("strong", {}, jobTitle(job)), ` ${text}`);
}

export class Timeline implements Panel {
  readonly element: HTMLElement;
  private readonly follower = new Follower();
  private readonly legend = new Legend(OF_A_CLUSTER);
  private readonly chart: Chart;
  private readonly tall = input({ type: "checkbox", change: () => this.draw() });
  private readonly tallField = h("label", { class: "check" }, this.tall, "Tall lanes");
  private readonly caption = h("div", { class: "caption" });
  private readonly why = new Explanation(() => this.draw());
  private cluster: Cluster | null = null;
  private selected: number | null = null;

  constructor() {
    const { viewport } = this.follower;
    const now = () => this.cluster?.now ?? 0;
    const select = (id: number | null) => {
      this.selected = id;
      this.askWhy();
      this.draw();
    };
    this.chart = new Chart(LABEL, viewport, () => this.present(), { select });
    this.chart.element.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (steer(viewport, event, now())) event.preventDefault();
    });
    const follow = button("Now", () => this.follower.follow());
    const controls = h("div", { class: "row" }, this.tallField, follow, zoomButtons(viewport, now));
    this.element = h(
      "section",
      { class: "card", "aria-label": "Timeline" },
      h("div", { class: "row spread" }, h("h2", {}, "Timeline"), controls),
      this.chart.element,
      this.caption,
      h("div", { class: "row" }, this.legend.element),
    );
  }

  show(cluster: Cluster): void {
    this.cluster = cluster;
    this.element.hidden = cluster.timeline.lanes.length === 0;
    this.legend.show(cluster.timeline.users);
    this.follower.advance(cluster);
    this.askWhy();
    this.draw();
  }

  private askWhy(): void {
    const job = this.cluster?.jobs.get(this.selected ?? -1);
    this.why.ask(job && job.end === null ? job.id : null);
  }

  private draw(): void {
    const { cluster } = this;
    if (!cluster) return;
    this.chart.show(cluster.timeline, this.tall.checked, realityOf(cluster));
    this.tallField.hidden = !this.chart.crowded;
    const job = cluster.jobs.get(this.selected ?? -1);
    patch(this.caption, caption(job, cluster), this.why.job !== null && this.why.view());
  }

  private present(): Overlay {
    const { now = null, jobs = new Map() } = this.cluster ?? {};
    return { time: now, jobs, reservations: [], selected: this.selected, blockers: [] };
  }
}
