// A lesson's challenge: its task, the values it lets one set, and the module's verdict.
import type { Verdict } from "../api";
import { button, type Child, card, fill, h, paragraphs } from "../dom";
import { ask } from "../engine";
import { go } from "../history";
import { LESSONS, lessonLink, markSolved, positionOf } from "../lessons";
import { set } from "../scenario";
import { type OpenLesson, state, watch } from "../store";
import { settled, showError, task } from "../tasks";
import { Controls } from "./settings";

function nextLink(lesson: OpenLesson): HTMLElement {
  const next = lesson.name === null ? undefined : LESSONS[positionOf(lesson) + 1];
  return next
    ? h("a", { class: "button primary", href: lessonLink(next.name) }, "Next lesson")
    : button("All lessons", () => go("lessons"));
}

function judgement(lesson: OpenLesson, { solved, goals, objections }: Verdict): Child[] {
  const line = (met: boolean, ...text: Child[]) =>
    h(
      "li",
      {},
      h("strong", { class: met ? "good" : "bad" }, met ? "✓ Met: " : "✗ Not met: "),
      ...text,
    );
  return [
    h("h2", { class: solved ? "good" : "bad" }, solved ? "Solved" : "Not yet"),
    h(
      "ul",
      { class: "stack tight" },
      ...goals.map(({ met, text, found }) =>
        line(met, text, h("div", { class: "muted" }, `Now: ${found}`)),
      ),
      ...objections.map((text) =>
        h("li", {}, h("strong", { class: "bad" }, "✗ Objection: "), text),
      ),
    ),
    ...(solved ? [...paragraphs(lesson.debrief ?? ""), nextLink(lesson)] : []),
  ];
}

export function challenge(): HTMLElement {
  const brief = h("div", { class: "stack tight" });
  const knobs = new Controls(set);
  const shown = h("div", { class: "stack tight verdict", role: "status" });
  let verdict: Verdict | null = null;

  // Each run is judged at once, since the verdict carries the knobs' values. Check only shows it.
  const judge = async ({ file }: OpenLesson) => {
    const { overview } = state;
    const fresh: Verdict = JSON.parse(await ask("check", file));
    if (overview !== state.overview) return;
    verdict = fresh;
    knobs.show(fresh.knobs);
  };
  const refresh = () => {
    const { lesson } = state;
    if (!lesson || state.guess === null) return;
    task("Checking", () => judge(lesson)).catch((error) =>
      showError("The challenge could not be checked.", error),
    );
  };
  const check = async () => {
    if (!verdict) refresh();
    await settled();
    if (!verdict || !state.lesson) return;
    if (verdict.solved && state.lesson.name) markSolved(state.lesson.name);
    fill(shown, ...judgement(state.lesson, verdict));
    shown.scrollIntoView({ block: "nearest" });
  };

  const element = card(
    "Challenge",
    "challenge",
    brief,
    knobs.element,
    button("Check", check, { class: "primary" }),
    shown,
  );
  watch(["lesson", "guess"], () => {
    element.hidden = state.guess === null;
    knobs.show([]);
    if (!state.lesson || element.hidden) return fill(brief);
    const { task, hint } = state.lesson;
    fill(
      brief,
      ...paragraphs(task),
      hint && h("details", {}, h("summary", {}, "Hint"), ...paragraphs(hint)),
    );
  });
  watch(["overview", "guess"], () => {
    verdict = null;
    fill(shown);
    refresh();
  });
  return element;
}
