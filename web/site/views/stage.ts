// The main view: the timeline and all that goes with it, beside the lesson if there is one.
import { download } from "../bytes";
import { button, disclosure, h } from "../dom";
import { textOnScreen } from "../drafts";
import { ask } from "../engine";
import { go } from "../history";
import { LESSONS, lessonLink } from "../lessons";
import { canReset, canUndo, reset, resumeLab, rewrite, set, undo } from "../scenario";
import { predicting, state, watch } from "../store";
import { attempt, settled } from "../tasks";
import { glossary } from "../terms";
import { actionsPanel } from "./actions";
import { bookingsPanel } from "./bookings";
import { briefing } from "./briefing";
import { editor } from "./editor";
import { inspector } from "./inspector";
import { jobTable } from "./jobs";
import { lessonPanel } from "./lesson";
import { player } from "./player";
import { policyPanel } from "./policy";
import { queue } from "./queue";
import { results } from "./results";
import { settings } from "./settings";

function introduction(welcome: string): HTMLElement {
  const first = LESSONS[0];
  const text =
    "Who gets the next GPU, and why? Each row below is a card and each bar a job, placed by a real " +
    "scheduler. Press Play, click any job to ask why it waits, or change a rule and watch the future move.";
  const start =
    first &&
    h("a", { class: "button primary", href: lessonLink(first.name) }, "Start the first lesson");
  const element = h("div", { class: "introduction" }, h("p", {}, text), start);
  watch(["origin"], () => element.toggleAttribute("hidden", state.origin !== welcome));
  return element;
}

function toolbar(): HTMLElement {
  const title = h("h1");
  const rules = settings(["overview"], () => state.overview?.settings ?? [], set);
  const back = button("Undo", undo);
  const again = button("Reset", reset);
  watch(["overview", "undo", "drafts", "lesson"], () => {
    const name = state.lesson?.title ?? state.overview?.title;
    title.textContent = name ?? "Untitled scenario";
    document.title = name ? `${name} · Rota playground` : "Rota playground";
    // A lesson has its own heading, and offers the settings that its challenge allows.
    title.hidden = rules.hidden = state.lesson !== null;
    back.disabled = !canUndo();
    again.disabled = !canReset();
  });
  return h("div", { class: "toolbar" }, title, rules, h("div", { class: "row" }, back, again));
}

/** Says near the timeline that it is out of date, since the editor may be far below. */
function typingFault(source: HTMLDetailsElement): HTMLElement {
  const reveal = () => {
    source.open = true;
    source.scrollIntoView();
  };
  const text = "The text that you typed has an error, so this is the last good run. ";
  const element = h(
    "p",
    { class: "bad" },
    text,
    button("Show the text", reveal, { class: "link" }),
  );
  watch(["drafts", "faults"], () => {
    element.hidden = !("scenario" in state.drafts && state.faults.scenario);
  });
  return element;
}

function wayToLab(welcome: string): HTMLElement {
  const leave = () => attempt("Your lab did not open.", () => resumeLab(welcome));
  const toLab = button("← Back to your lab", leave, { class: "link" });
  const toCourse = button("← Back to the course", () => go("lessons"), { class: "link" });
  const element = h("p");
  watch(["course"], () => element.replaceChildren(state.course ? toCourse : toLab));
  watch(["lesson"], () => element.toggleAttribute("hidden", !state.lesson));
  return element;
}

/** Text with an error is saved as it was typed, even if it cannot take its lesson along. */
async function scenarioFile(): Promise<string> {
  const { text, fault } = await textOnScreen();
  if (!state.lesson) return text;
  const whole = ask("withLesson", text, state.lesson.file);
  return fault ? whole.catch(() => text) : whole;
}

function downloads(): HTMLElement {
  const save = (name: string, text: () => string | Promise<string>) => () =>
    attempt("Nothing was downloaded.", async () => {
      await settled();
      download(name, await text());
    });
  return h(
    "div",
    { class: "row" },
    button("Download scenario", save("scenario.toml", scenarioFile)),
    button(
      "Download results",
      save("results.json", () => ask("report")),
    ),
    h(
      "span",
      { class: "muted" },
      h("code", {}, "rota sim scenario.toml"),
      " gives the same results.",
    ),
  );
}

function keys(): HTMLElement {
  const entries = [
    ["Space", "Play or pause"],
    ["← →", "Previous or next decision"],
    ["Home, End", "Start or end"],
    ["+ − 0", "Zoom in, zoom out, fit"],
    ["Shift ← →", "Pan"],
    ["Esc", "Clear the selection"],
    ["Drag", "Pan; on the axis, move the present"],
    ["Ctrl + wheel, pinch", "Zoom"],
  ];
  const items = entries.map(([key, does]) =>
    h("div", {}, h("dt", {}, h("kbd", {}, key)), h("dd", {}, does)),
  );
  return disclosure("Keys and gestures", h("dl", { class: "facts" }, ...items));
}

export function stage(welcome: string): HTMLElement {
  const source = editor("Scenario TOML", ["scenario"], () => state.scenario, rewrite);
  const board = h("div", { class: "board" }, player(), queue(), inspector(), actionsPanel());
  const work = h(
    "div",
    { class: "stack work" },
    toolbar(),
    typingFault(source),
    policyPanel(),
    board,
    results(downloads()),
    bookingsPanel(),
    jobTable(),
    source,
    keys(),
    glossary(),
  );
  const before = briefing();
  const columns = h("div", {}, lessonPanel(), before, work);
  watch(["lesson", "guess"], () => {
    columns.className = state.lesson ? `classroom ${predicting() ? "predicting" : ""}` : "";
    before.hidden = !predicting();
    work.hidden = predicting();
  });
  return h("div", { class: "stack" }, introduction(welcome), wayToLab(welcome), columns);
}
