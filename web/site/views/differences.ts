// How rules B differ from rules A: in words, in metrics, and in each party's waits.
import type { Comparison, Difference, Party, Waits } from "../api";
import { type Child, card, fill, h, table } from "../dom";
import { count, METRICS, plural, rough } from "../format";
import { state, watch } from "../store";

const MAX_NAMED = 6;
const MAX_PARTIES = 40;
const MAX_SETTINGS = 40;
const VERDICTS = { gains: "▲ gains", loses: "▼ loses", mixed: "◆ mixed", same: "= same" };
const TONES = { gains: "good", loses: "bad", mixed: "", same: "" };

const change = ({ before, after }: Party) => Math.abs(after.mean_wait - before.mean_wait);
const mostChanged = (parties: Party[]) => parties.toSorted((a, b) => change(b) - change(a));

function fate({ name, before, after }: Party): string {
  const shift = (key: "mean_wait" | "max_wait") => `${rough(before[key])} to ${rough(after[key])}`;
  if (before.unstarted !== after.unstarted) {
    return `${name} (jobs that never start go from ${before.unstarted} to ${after.unstarted})`;
  }
  if (before.timed_out !== after.timed_out) {
    return `${name} (jobs that time out go from ${before.timed_out} to ${after.timed_out})`;
  }
  return before.mean_wait === after.mean_wait
    ? `${name} (longest wait ${shift("max_wait")})`
    : `${name} (mean wait ${shift("mean_wait")})`;
}

function inWords({ users }: Comparison): Child[] {
  if (state.sideB?.differences.length === 0)
    return [
      h(
        "p",
        {},
        "B is a copy of A so far. Change one of its rules to see who gains and who loses.",
      ),
    ];
  if (users.every(({ verdict }) => verdict === "same"))
    return [h("p", {}, "Nobody gains or loses under B.")];
  const leads = {
    gains: "Who gains under B: ",
    loses: "Who loses under B: ",
    mixed: "Some of each: ",
  };
  return (["gains", "loses", "mixed"] as const).map((verdict) => {
    const parties = mostChanged(users.filter((user) => user.verdict === verdict));
    const named = parties.slice(0, MAX_NAMED).map(fate);
    if (parties.length > MAX_NAMED) named.push(`and ${parties.length - MAX_NAMED} more`);
    if (verdict === "mixed" && named.length === 0) return null;
    return h(
      "p",
      {},
      h("strong", { class: TONES[verdict] }, leads[verdict]),
      `${named.join(", ") || "nobody"}.`,
    );
  });
}

function metrics({ before, after }: Comparison): HTMLElement {
  const rows = METRICS.map(([key, label, show]) => {
    const shown = (value: number) => (key === "mean_wait" ? Math.round(value) : value);
    const difference = shown(after[key]) - shown(before[key]);
    const shift =
      show(before[key]) === show(after[key])
        ? "same"
        : `${difference > 0 ? "+" : "−"}${show(Math.abs(difference))}`;
    return [label, show(before[key]), show(after[key]), shift];
  });
  const note =
    "In every wait here, a job that was preempted counts as waiting until the run that it kept. " +
    "Results, under Timeline, counts to the first start.";
  const figures = table("Metrics", ["Metric", "A", "B", "Change"], rows);
  return card("Metrics", "", figures, h("p", { class: "muted" }, note));
}

function changedSettings(all: Difference[]): Child[] {
  const line = ({ setting, a, b }: Difference) =>
    h("li", {}, h("code", {}, setting), ` is ${b ?? "not set"} in B, and ${a ?? "not set"} in A.`);
  const rest = all.length - MAX_SETTINGS;
  return [
    ...all.slice(0, MAX_SETTINGS).map(line),
    rest > 0 && h("li", {}, `${plural(rest, "more setting")} in the text of rules B.`),
  ];
}

function bar(side: "A" | "B", waits: Waits, longest: number): HTMLElement {
  const length = h("span", { class: `length of-${side.toLowerCase()}` });
  length.style.width = `${(waits.mean_wait / longest) * 100}%`;
  const anyStarted = waits.jobs > waits.unstarted;
  const notes = anyStarted ? [`longest ${rough(waits.max_wait)}`] : [];
  if (waits.unstarted > 0) notes.push(`${count(waits.unstarted)} never start`);
  if (waits.timed_out > 0) notes.push(`${count(waits.timed_out)} time out`);
  const figures = h(
    "span",
    {},
    anyStarted && h("strong", {}, rough(waits.mean_wait)),
    h("small", {}, ` ${notes.join(", ")}`),
  );
  return h("div", { class: "wait" }, side, h("span", { class: "track" }, length), figures);
}

function waits(title: string, parties: Party[]): HTMLElement {
  const shown = parties.length > MAX_PARTIES ? mostChanged(parties).slice(0, MAX_PARTIES) : parties;
  const longest = Math.max(
    1,
    ...shown.flatMap(({ before, after }) => [before.mean_wait, after.mean_wait]),
  );
  const rows = shown.map(({ name, before, after, verdict }) => {
    const who = h(
      "span",
      {},
      h("strong", {}, name),
      h("small", {}, ` ${plural(before.jobs, "job")}`),
    );
    const head = h(
      "div",
      { class: "row spread" },
      who,
      h("span", { class: `pill ${TONES[verdict]}` }, VERDICTS[verdict]),
    );
    return h("li", {}, head, bar("A", before, longest), bar("B", after, longest));
  });
  const rest = parties.length - shown.length;
  const more = rest > 0 && h("p", { class: "muted" }, `and ${count(rest)} more, who change less`);
  return card(title, "", h("ul", { class: "stack" }, ...rows), more);
}

export function differences() {
  const summary = h("div", { class: "why", role: "status", id: "who-gains" });
  const details = h("div", { class: "trio" });
  const list = h("ul", { class: "bullets", "aria-label": "Differences" });
  const changed = h("div", {}, h("h2", {}, "B is A with these differences"), list);
  watch(["sideB"], () => {
    const all = state.sideB?.differences ?? [];
    changed.hidden = all.length === 0;
    fill(list, ...changedSettings(all));
  });
  watch(["compared"], () => {
    const comparison = state.compared?.comparison;
    for (const part of [summary, details]) part.classList.toggle("stale", !comparison);
    if (!comparison) return;
    fill(summary, ...inWords(comparison));
    fill(
      details,
      metrics(comparison),
      waits("Mean wait by user", comparison.users),
      waits("Mean wait by account", comparison.accounts),
    );
  });
  return { changed, summary, details };
}
