// The queue at the present moment: what runs, what waits and why, and what has just happened.
import type { Moment } from "../api";
import { card, fill, h } from "../dom";
import { count, duration, jobTitle, words } from "../format";
import { select } from "../playhead";
import { state, userOf, watch } from "../store";
import { swatch } from "../timeline/legend";

const MAX_RUNNING = 60;
const MAX_HAPPENED = 6;

const REASONS: Record<string, string> = {
  resources: "needs room",
  priority: "not its turn",
  limit: "at a limit",
};

function row(id: number, note: string): HTMLElement | null {
  const job = state.jobs.get(id);
  if (!job) return null;
  const attributes = {
    type: "button",
    class: "job",
    title: `${userOf(job)}: ${job.asks}`,
    "data-key": id,
    "aria-pressed": String(id === state.selected),
    click: () => select(id),
  };
  const name = h("span", { class: "name" }, h("strong", {}, jobTitle(job)), ` ${userOf(job)}`);
  const blocks = state.why?.blocked_by.includes(id) && h("span", { class: "pill bad" }, "blocks");
  const entry = h(
    "button",
    attributes,
    swatch(job.user),
    name,
    blocks,
    note && h("span", { class: "pill" }, note),
  );
  return h("li", {}, entry);
}

function section(title: string, total: number, rows: (HTMLElement | null)[]): HTMLElement[] {
  const rest = total - rows.length;
  const note = total === 0 ? "None" : rest > 0 && `and ${count(rest)} more`;
  return [
    h("h3", {}, `${title} · ${count(total)}`),
    h("ol", { "aria-label": title }, ...rows, note && h("li", { class: "muted" }, note)),
  ];
}

function lists({ running, waiting, waiting_count, reservations }: Moment): HTMLElement[] {
  const reserved = new Set(reservations.map(({ id }) => id));
  const waitingRows = waiting.map(({ id, reason, promoted }) => {
    const why = reason && (REASONS[reason] ?? words(reason));
    const notes = [promoted && "promoted", reserved.has(id) ? "room reserved" : why];
    return row(id, notes.filter(Boolean).join(", "));
  });
  const runningRows = running.slice(0, MAX_RUNNING).map((id) => row(id, ""));
  return [
    ...section("Running", running.length, runningRows),
    ...section("Waiting, in turn", waiting_count, waitingRows),
  ];
}

function happenings({ happened, happened_at }: Moment): HTMLElement[] {
  if (happened_at === null) return [h("p", { class: "muted" }, "Nothing has happened yet.")];
  const lines = happened.slice(0, MAX_HAPPENED);
  if (happened.length > lines.length)
    lines.push(`And ${count(happened.length - lines.length)} more.`);
  return [h("h3", {}, `At ${duration(happened_at)}`), ...lines.map((line) => h("p", {}, line))];
}

export function queue(): HTMLElement {
  const jobs = h("div", { class: "lists" });
  const happened = h("div", { class: "happened" });
  // The old rows stay while a new run's moment is on its way, so that nothing flickers.
  watch(["moment", "selected", "why"], () => state.moment && fill(jobs, ...lists(state.moment)));
  watch(["moment"], () => state.moment && fill(happened, ...happenings(state.moment)));
  watch(["playing"], () => happened.setAttribute("aria-live", state.playing ? "off" : "polite"));
  return card("Queue", "queue", jobs, happened);
}
