// One exercise: its rules and jobs, a field for the answer, and then the worked solution.
import "../styles/course.css";
import type { Exercise } from "../api";
import { button, type Child, field, fill, form, h, input, table } from "../dom";
import { ask } from "../engine";
import { duration, parseDuration } from "../format";
import { open } from "../scenario";
import { attempt } from "../tasks";

const MAX_ANSWER_SECONDS = 365 * 86400;

/** A bare number is refused, since an answer that counts must not hang on a guess at its unit. */
function secondsIn(typed: string): number | null {
  const text = typed
    .toLowerCase()
    .replace(/(?<=\d\s*)(h(ours?|rs?)|m(inutes?|ins?))/g, (unit) => unit.charAt(0))
    .replace(/^\s*(\d+):([0-5]\d)\s*$/, "$1h$2m");
  const seconds = /^[\d\s]*[1-9][\d\s]*$/.test(text) ? null : parseDuration(text);
  return seconds !== null && seconds <= MAX_ANSWER_SECONDS ? seconds : null;
}

export const isRight = (exercise: Exercise, answer: string) =>
  parseDuration(answer) === exercise.answer;

type Take = (answer: string) => void;

/** With `keep`, an answer counts as soon as the student leaves its field. */
function answerForm(given: string | null, note: string, commit: Take, keep: Take | null) {
  const typed = input({ required: true, placeholder: "as 2h30m", value: given ?? "" });
  const fault = h("p", { class: "bad", role: "status" });
  const giveTo = (take: Take) => {
    const seconds = secondsIn(typed.value);
    fault.textContent =
      seconds === null ? "Write a time with its units, such as 2h30m or 150m." : "";
    if (seconds !== null) take(duration(seconds));
  };
  if (keep) typed.addEventListener("change", () => giveTo(keep));
  const send = h("button", { class: "primary" }, given === null ? "Answer" : "Change answer");
  return form(
    { class: "stack tight" },
    () => giveTo(commit),
    h("div", { class: "row bottom" }, field("Your answer", typed), send),
    fault,
    note && h("p", { class: "muted" }, note),
  );
}

function solution(exercise: Exercise, given: string): HTMLElement {
  const right = isRight(exercise, given);
  const steps = exercise.steps.map(([time, events, ...sentences]) => {
    const told = sentences.map((sentence) => h("p", {}, sentence));
    return h("li", {}, h("strong", {}, time), h("div", {}, h("p", {}, events), ...told));
  });
  const show = () =>
    attempt("The timeline did not open.", () => open(exercise.scenario, { time: exercise.answer }));
  return h(
    "section",
    { class: "stack tight answer", tabindex: -1, "aria-label": "Solution" },
    h("h2", { class: right ? "good" : "bad" }, right ? "✓ Right" : "✗ Not quite"),
    h("p", {}, !right && `You answered ${given}. `, exercise.conclusion),
    h("ol", { class: "worked", "aria-label": "Step by step" }, ...steps),
    h("p", {}, button("Show it on the timeline", show, { class: "link" })),
  );
}

export interface Answering {
  /** Whether an answer brings up the solution. If not, it can be changed. */
  reveals: boolean;
  /** What a student should know before answering. */
  note: string;
  given(): string | null;
  give(answer: string): void;
}

export function exerciseView(exercise: Exercise, answering: Answering): HTMLElement {
  const [headings = [], ...rows] = exercise.jobs;
  const outcome = h("div");
  const commit = (answer: string) => {
    answering.give(answer);
    draw();
    outcome.querySelector<HTMLElement>("section, button")?.focus({ preventScroll: true });
  };
  const draw = () => {
    const given = answering.given();
    if (given !== null && answering.reveals) return fill(outcome, solution(exercise, given));
    const keep = answering.reveals ? null : answering.give;
    fill(outcome, answerForm(given, answering.note, commit, keep));
  };
  draw();
  return h(
    "div",
    { class: "stack exercise" },
    ...exercise.rules.map((text) => h("p", {}, text)),
    table("Jobs", headings, rows),
    h("p", {}, h("strong", {}, exercise.question)),
    outcome,
  );
}

/** Exercises on a topic that count for nothing, one for each seed. */
export function practice(summary: Child, topic: string, className: string): HTMLElement {
  const seed = input({ inputmode: "numeric", required: true, size: 8 });
  const shown = h("div");
  const draw = () =>
    attempt("The exercise did not open.", async () => {
      const exercise: Exercise = JSON.parse(await ask("exercise", topic, seed.value.trim()));
      let answer: string | null = null;
      const give = (given: string) => {
        answer = given;
      };
      fill(shown, exerciseView(exercise, { reveals: true, note: "", given: () => answer, give }));
    });
  const shuffle = () => {
    seed.value = String(Math.floor(Math.random() * 1_000_000));
    draw();
  };
  seed.addEventListener("change", draw);
  const seeds = h(
    "div",
    { class: "row bottom" },
    field("Seed", seed),
    button("Other numbers", shuffle),
  );
  const toggle = () => seed.value || shuffle();
  const body = h("div", { class: "stack" }, seeds, shown);
  return h("details", { class: className, toggle }, h("summary", {}, summary), body);
}

export async function topicList(): Promise<HTMLElement> {
  const topics: [string, string][] = JSON.parse(await ask("topics"));
  const items = topics.map(([topic, title]) => h("li", {}, practice(title, topic, "card")));
  return h("ul", { class: "stack tight course", "aria-label": "Exercises" }, ...items);
}
