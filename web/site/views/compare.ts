// Two sets of rules on one workload: their controls and their timelines, on one time axis.
import type { Job, Overview } from "../api";
import { editRules, replaceRules, rewriteRules } from "../comparison";
import { button, card, fill, h, reveal, singleClicks } from "../dom";
import { duration, jobTitle } from "../format";
import { go } from "../history";
import { select } from "../playhead";
import { rewrite, set } from "../scenario";
import { predicting, selectedJob, state, update, watch } from "../store";
import { attempt } from "../tasks";
import { Chart } from "../timeline/chart";
import { steer } from "../timeline/gestures";
import { Legend, OF_RUNS } from "../timeline/legend";
import { Viewport } from "../timeline/viewport";
import { zoomButtons } from "../timeline/zoom";
import { differences } from "./differences";
import { editor } from "./editor";
import { settings } from "./settings";

const FAILURE = "Rules B did not run.";

/** Other rules may refuse other jobs, which shifts the ids; a handle names the same job in both. */
function counterpart(overview: Overview | null | undefined) {
  const handle = selectedJob()?.handle;
  return handle ? overview?.timeline.jobs.find((job) => job.handle === handle) : undefined;
}

function legend(): HTMLElement {
  const key = new Legend(OF_RUNS);
  watch(["overview"], () => key.show(state.overview?.timeline.users ?? []));
  return key.element;
}

function chart(
  side: string,
  viewport: Viewport,
  read: () => Overview | null | undefined,
): HTMLElement {
  const present = () => {
    const job = counterpart(read());
    const jobs = new Map(job ? [[job.id, job]] : []);
    return { time: null, jobs, reservations: [], selected: job?.id ?? null, blockers: [] };
  };
  const choose = (id: number | null) => {
    const handle = read()?.timeline.jobs.find((job) => job.id === id)?.handle;
    select(state.overview?.timeline.jobs.find((job) => job.handle === handle)?.id ?? null);
  };
  const view = new Chart(`Timeline under rules ${side}`, viewport, present, { select: choose });
  view.element.addEventListener("keydown", (event) => {
    if (!event.ctrlKey && !event.metaKey && steer(viewport, event, -1)) event.preventDefault();
  });
  watch(["compared", "overview", "view"], () => {
    const overview = state.view === "compare" && read();
    if (overview) view.show(overview.timeline);
    view.element.classList.toggle("stale", !overview);
  });
  watch(["selected"], () => view.repaint());
  return view.element;
}

/** Copy A drops what was typed for B, and Undo is the scenario's, so this has its own way back. */
function copyButton(): HTMLElement {
  let dropped: Parameters<typeof replaceRules> | null = null;
  const isCopy = () => state.rules === null && state.drafts.rules === undefined;
  const press = () => {
    if (isCopy()) return replaceRules(...(dropped ?? [null]));
    dropped = [state.rules, state.drafts.rules];
    return replaceRules(null);
  };
  const element = button("Copy A", () => attempt(FAILURE, press), { class: "copy" });
  watch(["key"], () => {
    dropped = null;
  });
  watch(["key", "rules", "drafts"], () => {
    element.textContent = isCopy() && dropped ? "Bring B back" : "Copy A";
  });
  return singleClicks(element);
}

function sides(viewport: Viewport): HTMLElement {
  const setB = (path: string, value: string) =>
    attempt(FAILURE, () => editRules({ kind: "set", path, value }));
  const choicesB = () => (state.compared?.overview ?? state.overview)?.settings ?? [];
  return h(
    "div",
    { class: "pair sides" },
    card(
      "Rules A",
      "side-a",
      settings(["overview"], () => state.overview?.settings ?? [], set),
      chart("A", viewport, () => state.overview),
      editor("Scenario with rules A, as TOML", ["scenario"], () => state.scenario, rewrite),
    ),
    card(
      "Rules B",
      "side-b",
      copyButton(),
      settings(["compared"], choicesB, setB),
      chart("B", viewport, () => state.compared?.overview),
      editor("Rules B, as TOML", ["sideB"], () => state.sideB?.text ?? "", rewriteRules, "rules"),
    ),
  );
}

function keptWait({ runs, submit }: Job): string {
  const kept = runs.find(({ outcome }) => outcome !== "preempted") ?? runs.at(-1);
  if (!kept) return "never started";
  return duration(kept.start - submit) + (kept === runs[0] ? "" : ", until the run that it kept");
}

function selection(): HTMLElement {
  const line = h("p", { role: "status" });
  watch(["selected", "compared"], () => {
    const [a, b] = [selectedJob(), counterpart(state.compared?.overview)];
    if (!a || !state.compared) return fill(line);
    fill(
      line,
      h("strong", {}, jobTitle(a)),
      `: its wait under A, ${keptWait(a)}; under B, ${b ? keptWait(b) : "refused"}.`,
    );
  });
  watch(["asked"], () => {
    if (!state.asked || state.view !== "compare") return;
    reveal(line);
    update({ asked: false });
  });
  return line;
}

export function compareView(): HTMLElement {
  const viewport = new Viewport();
  const lead = h("p", { class: "lead" });
  const tools = h(
    "div",
    { class: "row spread" },
    legend(),
    zoomButtons(viewport, () => -1),
  );
  const { changed, summary, details } = differences();
  const body = h(
    "div",
    { class: "stack" },
    changed,
    summary,
    sides(viewport),
    tools,
    selection(),
    details,
  );
  const wait = card(
    "Predict first",
    "",
    h("p", {}, "A comparison would give the lesson's answer away."),
    button("Back to the lesson", () => go("timeline")),
  );
  watch(["compared", "overview"], () => {
    const ends = [state.overview, state.compared?.overview].map(
      (side) => side?.timeline.instants.at(-1) ?? 0,
    );
    viewport.setEnd(Math.max(...ends));
    lead.textContent = `${state.overview?.title ?? "This scenario"}: the same jobs under two sets of rules.`;
  });
  watch(["key"], () => viewport.fit());
  watch(["lesson", "guess"], () => {
    body.hidden = predicting();
    wait.hidden = !predicting();
  });
  return h("div", { class: "stack" }, h("h1", {}, "Compare"), lead, wait, body);
}
