// What a student may know before predicting: the machines, the rules and the jobs to come.
import type { Choice, Job, Lane, Overview } from "../api";
import { type Child, card, fill, h, table } from "../dom";
import { count, duration, limitOf, plural, sentence } from "../format";
import { termOfKey } from "../glossary";
import { predicting, state, userOf, watch } from "../store";
import { explained } from "../terms";
import { swatch } from "../timeline/legend";
import { bookingTable } from "./bookings";
import { actionText } from "./results";

const MAX_ROWS = 40;

/** Items that are alike, as the first of each kind and their number. */
function tally<T>(items: T[], kind: (item: T) => string): { first: T; last: T; copies: number }[] {
  const kinds = new Map<string, { first: T; last: T; copies: number }>();
  for (const item of items) {
    const seen = kinds.get(kind(item));
    kinds.set(kind(item), {
      first: seen?.first ?? item,
      last: item,
      copies: (seen?.copies ?? 0) + 1,
    });
  }
  return [...kinds.values()];
}

function machine(node: string, lanes: Lane[]): HTMLElement {
  const cards = lanes.slice(0, 16).map(({ kind, detail, slots, owner }) => {
    const text = kind === "card" ? detail : plural(slots, "CPU");
    return h("li", {}, text, owner && h("small", {}, `◆ owned by ${owner}`));
  });
  const more =
    lanes.length > cards.length && h("li", {}, `and ${lanes.length - cards.length} more`);
  return h("div", { class: "machine" }, h("strong", {}, node), h("ul", {}, ...cards, more));
}

function rule({ path, label, value }: Choice): HTMLElement {
  const meaning = termOfKey(path)?.values?.[value];
  const name = h("strong", {}, ...explained(sentence(label)), `: ${value}`);
  return h("li", {}, name, h("div", { class: "muted" }, meaning));
}

/** How long a job takes once it has its turn, which says nothing of when that is. */
function length(job: Job): string {
  const run = job.runs.find(({ outcome }) => outcome === "completed");
  return run ? duration(run.end - run.start) : "–";
}

function jobRows(jobs: Job[], withAccounts: boolean): Child[][] {
  const kind = (job: Job) =>
    JSON.stringify([job.name, job.user, job.account, job.submit, job.asks, job.limit, length(job)]);
  return tally(jobs, kind).map(({ first: job, copies }) => [
    duration(job.submit),
    h("strong", {}, copies > 1 ? `${job.name} × ${copies}` : job.name),
    h("span", {}, swatch(job.user), userOf(job), withAccounts && ` (${job.account})`),
    job.asks,
    limitOf(job),
    length(job),
  ]);
}

function setting({ timeline: { lanes, jobs, bookings }, settings, actions }: Overview): Child[] {
  const nodes = [...new Set(lanes.map(({ node }) => node))].slice(0, MAX_ROWS);
  const machines = nodes.map((node) =>
    machine(
      node,
      lanes.filter((lane) => lane.node === node),
    ),
  );
  const rows = jobRows(
    jobs,
    jobs.some(({ account }) => account !== "default"),
  );
  return [
    card("The machines", "", h("div", { class: "row" }, ...machines)),
    card("The rules", "", h("ul", { class: "stack tight" }, ...settings.map(rule))),
    bookings.length > 0 && card("The bookings", "", bookingTable(bookings.slice(0, MAX_ROWS))),
    card(
      "The jobs to come",
      "",
      table(
        "The jobs to come",
        ["At", "Job", "Who", "Asks for", "Time limit", "Takes"],
        rows.slice(0, MAX_ROWS),
      ),
      rows.length > MAX_ROWS &&
        h("p", { class: "muted" }, `and ${count(rows.length - MAX_ROWS)} more`),
      ...actions.slice(0, MAX_ROWS).map((action) => h("p", {}, actionText(action))),
    ),
  ];
}

export function briefing(): HTMLElement {
  const element = h("div", { class: "stack" });
  watch(["overview", "guess"], () =>
    fill(element, ...(predicting() && state.overview ? setting(state.overview) : [])),
  );
  return element;
}
