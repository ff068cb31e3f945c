// A lesson's story and prediction, and then its answer and challenge.
import { type Child, fill, form, h, input } from "../dom";
import { LESSONS, positionOf } from "../lessons";
import { type OpenLesson, state, update, watch } from "../store";
import { explained, prose } from "../terms";
import { challenge } from "./challenge";

function question(lesson: OpenLesson): HTMLElement {
  const radios = lesson.choices.map(() => input({ type: "radio", name: "guess", required: true }));
  const choices = lesson.choices.map((text, index) =>
    h("label", { class: "choice" }, radios[index], text),
  );
  const commit = () => {
    update({ guess: radios.findIndex((radio) => radio.checked) });
    document.querySelector<HTMLElement>(".answer")?.focus({ preventScroll: true });
  };
  return form(
    { class: "card prediction" },
    commit,
    h("h2", {}, "Predict"),
    h("fieldset", {}, h("legend", {}, ...explained(lesson.question)), ...choices),
    h("button", { class: "primary" }, "Show what happens"),
  );
}

function answer(lesson: OpenLesson, guess: number): HTMLElement {
  const right = guess === lesson.answer;
  return h(
    "section",
    { class: "card answer", tabindex: -1, "aria-label": "Answer" },
    h("h2", { class: right ? "good" : "bad" }, right ? "✓ Right" : "✗ Not quite"),
    h("p", { class: "muted" }, lesson.question, !right && ` You chose “${lesson.choices[guess]}”.`),
    h("p", {}, h("strong", {}, lesson.choices[lesson.answer])),
    ...prose(lesson.explanation),
  );
}

function story(lesson: OpenLesson, guess: number | null): Child[] {
  // A course has an order of its own.
  const position = state.course ? -1 : positionOf(lesson);
  const text = h("div", { class: "stack tight" }, ...prose(lesson.text));
  return [
    h(
      "div",
      { class: "stack tight" },
      h(
        "p",
        { class: "eyebrow" },
        position < 0 ? "Lesson" : `Lesson ${position + 1} of ${LESSONS.length}`,
      ),
      h("h1", {}, lesson.title),
      guess === null ? text : h("details", {}, h("summary", {}, "Read the lesson again"), text),
    ),
    guess === null ? question(lesson) : answer(lesson, guess),
  ];
}

export function lessonPanel(): HTMLElement {
  const top = h("div", { class: "stack" });
  const element = h("aside", { class: "stack lesson", "aria-label": "Lesson" }, top, challenge());
  watch(["lesson", "guess", "course"], () => {
    element.hidden = !state.lesson;
    fill(top, ...(state.lesson ? story(state.lesson, state.guess) : []));
  });
  return element;
}
