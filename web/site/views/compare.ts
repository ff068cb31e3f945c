// Two sets of rules on one workload: their controls and their timelines, on one time axis.
import type { Overview } from "../api";
import { editRules, rewriteRules } from "../comparison";
import { button, card, fill, h } from "../dom";
import { jobTitle, waitOf } from "../format";
import { go } from "../history";
import { select } from "../playhead";
import { rewrite, set } from "../scenario";
import { predicting, selectedJob, state, watch } from "../store";
import { attempt } from "../tasks";
import { Chart } from "../timeline/chart";
import { steer } from "../timeline/gestures";
import { Legend, OF_RUNS } from "../timeline/legend";
import { Viewport } from "../timeline/viewport";
import { zoomButtons } from "../timeline/zoom";
import { differences } from "./differences";
import { editor } from "./editor";
import { settings } from "./settings";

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

function sides(viewport: Viewport): HTMLElement {
  const failure = "Rules B did not run.";
  const setB = (path: string, value: string) =>
    attempt(failure, () => editRules({ kind: "set", path, value }));
  const choicesB = () => (state.compared?.overview ?? state.overview)?.settings ?? [];
  const copy = button("Copy A", () => attempt(failure, () => rewriteRules(null)));
  return h(
    "div",
    { class: "pair" },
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
      h("div", { class: "row bottom spread" }, settings(["compared"], choicesB, setB), copy),
      chart("B", viewport, () => state.compared?.overview),
      editor(
        "Rules B, as TOML",
        ["compared"],
        () => state.rules ?? state.compared?.rules ?? "",
        rewriteRules,
        "rules",
      ),
    ),
  );
}

function selection(): HTMLElement {
  const line = h("p", { role: "status" });
  watch(["selected", "compared"], () => {
    const [a, b] = [selectedJob(), counterpart(state.compared?.overview)];
    if (!a || !state.compared) return fill(line);
    fill(
      line,
      h("strong", {}, jobTitle(a)),
      `: its wait under A, ${waitOf(a)}; under B, ${b ? waitOf(b) : "refused"}.`,
    );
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
  const { summary, details } = differences();
  const body = h("div", { class: "stack" }, summary, sides(viewport), tools, selection(), details);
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
