// A lesson's challenge: its task, the values it lets one set, and the module's verdict.
import type { Change, Verdict } from "../api";
import { button, type Child, card, fill, h } from "../dom";
import { textOnScreen } from "../drafts";
import { ask } from "../engine";
import { go } from "../history";
import { LESSONS, lessonLink, markSolved, positionOf } from "../lessons";
import { edit } from "../scenario";
import { type OpenLesson, state, watch } from "../store";
import { attempt, settled, showError, task } from "../tasks";
import { prose } from "../terms";
import { Controls } from "./settings";

function nextLink(lesson: OpenLesson): HTMLElement {
  if (state.course) return button("Back to the course", () => go("lessons"), { class: "primary" });
  const next = lesson.name === null ? undefined : LESSONS[positionOf(lesson) + 1];
  return next
    ? h("a", { class: "button primary", href: lessonLink(next.name) }, "Next lesson")
    : button("All lessons", () => go("lessons"));
}

const line = (good: boolean, mark: string, ...text: Child[]) =>
  h(
    "li",
    {},
    h("strong", { class: good ? "good" : "bad" }, `${good ? "✓" : "✗"} ${mark}: `),
    ...text,
  );

function outcome(solved: boolean, lines: HTMLElement[]): Child[] {
  return [
    h("h2", { class: solved ? "good" : "bad" }, solved ? "Solved" : "Not yet"),
    h("ul", { class: "stack tight" }, ...lines),
  ];
}

function judgement(lesson: OpenLesson, { solved, goals, objections }: Verdict): Child[] {
  const findings = goals.map(({ met, text, found }) =>
    line(met, met ? "Met" : "Not met", text, h("div", { class: "muted" }, `Now: ${found}`)),
  );
  const against = objections.map((text) => line(false, "Objection", text));
  const wayBack = "Undo takes back your last change, and Reset all of them.";
  return [
    ...outcome(solved, [...findings, ...against]),
    objections.length > 0 && h("p", { class: "muted" }, wayBack),
    ...(solved ? [...prose(lesson.debrief ?? ""), nextLink(lesson)] : []),
  ];
}

function changeList(changes: Change[]): Child[] {
  if (changes.length === 0) return [];
  const rows = changes.map(({ text, fault, undo }, nth) => {
    const edits = undo.map(([path, value]) => ({ kind: "set" as const, path, value }));
    // The paths count places in the text, so they hold only until the text next changes.
    const takeBack = () => state.busy || attempt("That was not taken back.", () => edit(...edits));
    return h(
      "li",
      {},
      fault && h("strong", { class: "bad" }, "✗ Not allowed: "),
      `${text} `,
      edits.length > 0 &&
        button("Take back", takeBack, { class: "link", "data-key": `back ${nth}` }),
    );
  });
  const title = "What you did";
  return [h("h3", {}, title), h("ul", { class: "stack tight", "aria-label": title }, ...rows)];
}

/** Runs all that is typed on the page, and says what of it cannot run. */
async function faultsOnScreen(knobs: Controls): Promise<string[]> {
  await textOnScreen();
  const faults = await knobs.commit();
  const { fault } = await textOnScreen();
  if (fault === null) return faults;
  const editor = "scenario" in state.drafts ? "Scenario TOML" : "Submit policy";
  const remedy = "Mend it, or press Undo to take your typing back.";
  return [
    `What you typed under ${editor} cannot run. ${fault.replace(/\.$/, "")}. ${remedy}`,
    ...faults,
  ];
}

export function challenge(): HTMLElement {
  const brief = h("div", { class: "stack tight" });
  const knobs = new Controls((path, value) => edit({ kind: "set", path, value }));
  const changes = h("div", { class: "changes" });
  const shown = h("div", { class: "stack tight verdict", role: "status" });
  let verdict: Verdict | null = null;

  // Each run is judged at once, since the verdict carries the knobs' values. Check only shows it.
  const judge = async ({ file }: OpenLesson) => {
    const { overview } = state;
    const fresh: Verdict = JSON.parse(await ask("check", file));
    if (overview !== state.overview) return;
    verdict = fresh;
    knobs.show(fresh.knobs);
    fill(changes, ...changeList(fresh.changes));
  };
  const refresh = () => {
    const { lesson } = state;
    if (!lesson || state.guess === null) return;
    task("Checking", () => judge(lesson)).catch((error) =>
      showError("The challenge could not be checked.", error),
    );
  };
  const check = async () => {
    const { lesson } = state;
    const faults = await faultsOnScreen(knobs);
    if (!verdict) refresh();
    await settled();
    if (!verdict || !lesson || lesson !== state.lesson) return;
    if (faults.length > 0) {
      const lines = faults.map((text) => line(false, "Not checked", text));
      fill(shown, ...outcome(false, lines));
    } else {
      if (verdict.solved) markSolved(lesson, state.scenario);
      fill(shown, ...judgement(lesson, verdict));
    }
    shown.scrollIntoView({ block: "nearest" });
  };

  const element = card(
    "Challenge",
    "challenge",
    brief,
    knobs.element,
    changes,
    button("Check", check, { class: "primary" }),
    shown,
  );
  watch(["lesson", "guess"], () => {
    element.hidden = state.guess === null;
    knobs.show([]);
    fill(changes);
    if (!state.lesson || element.hidden) return fill(brief);
    const { task, hint } = state.lesson;
    fill(brief, ...prose(task), hint && h("details", {}, h("summary", {}, "Hint"), ...prose(hint)));
  });
  watch(["overview", "guess"], () => {
    verdict = null;
    fill(shown);
    refresh();
  });
  // A verdict is about what was on screen when Check was pressed.
  watch(["drafts"], () => fill(shown));
  knobs.element.addEventListener("input", () => fill(shown));
  return element;
}
