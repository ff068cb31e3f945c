// The waiting jobs in the order of their turns, each with its reason and expected start.

import type { QueuedJob } from "../api";
import { card, h, refresh } from "../dom";
import { count, duration, words } from "../format";
import type { Cluster, Panel } from "./cluster";

const HEADINGS = ["Job", "User", "Asks for", "Reason", "Expected start"];

function startOf({ start, likely_start }: QueuedJob, { clock, now }: Cluster): string {
  const at = start ?? likely_start ?? null;
  if (at === null) return "unknown";
  const doubt = start === null ? "likely " : "";
  if (at <= now) return `${doubt}any moment`;
  return `${doubt}${clock.at(at)}, in ${duration(Math.ceil((at - now) / 60) * 60, 2)}`;
}

function row(job: QueuedJob, cluster: Cluster): HTMLElement {
  const tasks = job.count > 1 && h("small", {}, ` ${count(job.count)} tasks`);
  const facts = [job.user, job.asks, words(job.reason ?? ""), startOf(job, cluster)];
  const cells = facts.map((text, index) =>
    h("td", { "data-heading": HEADINGS[index + 1] ?? "" }, text),
  );
  return h("tr", {}, h("td", {}, h("strong", {}, job.name), ` #${job.label}`, tasks), ...cells);
}

function footnote({ waiting, waiting_count }: Cluster): HTMLElement {
  if (waiting.length === 0) return h("p", {}, "No job is waiting.");
  const rest = waiting.reduce((left, job) => left - job.count, waiting_count);
  return h(
    "p",
    {},
    rest > 0 && `And ${count(rest)} more. `,
    "Expected starts go by time limits, and likely ones by each user's past runs. ",
    "Both move as jobs end or arrive. For the full reason, run ",
    h("code", {}, "rota why JOB"),
    ".",
  );
}

export function queue(): Panel {
  const head = h("tr", {}, ...HEADINGS.map((text) => h("th", { scope: "col" }, text)));
  const body = h("tbody");
  const table = h("table", { "aria-label": "Waiting, in turn" }, h("thead", {}, head), body);
  const foot = h("div", { class: "muted" });
  const show = (cluster: Cluster) => {
    table.hidden = cluster.waiting.length === 0;
    refresh(body, ...cluster.waiting.map((job) => row(job, cluster)));
    refresh(foot, footnote(cluster));
  };
  return { element: card("Queue", "turns", table, foot), show };
}
