// A course: its steps in order, with how far the student has come in each.
import type { CourseStep } from "../api";
import { download } from "../bytes";
import { Enrolment, lessonOf } from "../course";
import { button, type Child, field, fill, form, h, input } from "../dom";
import { forgetLink, go } from "../history";
import { allIsKept } from "../kept";
import { coverOf, lessonLink } from "../lessons";
import { openLesson, readLesson } from "../scenario";
import { lessonKey } from "../session";
import { state, update } from "../store";
import { attempt, task } from "../tasks";
import { prose } from "../terms";
import { exerciseView, isRight, practice } from "./exercise";

const STATUSES = {
  untouched: { text: "Not started", tone: "muted", done: false },
  started: { text: "Started", tone: "", done: false },
  solved: { text: "✓ Solved", tone: "good", done: true },
  right: { text: "✓ Right", tone: "good", done: true },
  wrong: { text: "✗ Not right", tone: "bad", done: true },
  answered: { text: "Answered", tone: "", done: true },
};
type Status = keyof typeof STATUSES;

interface Row {
  element: HTMLElement;
  pill: HTMLElement;
  status(): Promise<Status>;
}

export interface CoursePage {
  element: HTMLElement;
  /** Looks again at the student's progress. What they have typed or unfolded stays. */
  refresh(): Promise<void>;
}

function heading(nth: number, kind: string, title: string, pill: HTMLElement): Child[] {
  return [
    h("span", { class: "number" }, String(nth + 1)),
    h(
      "span",
      { class: "title" },
      h("span", { class: "eyebrow" }, kind),
      " ",
      h("strong", {}, title),
    ),
    pill,
  ];
}

async function lessonRow(enrolment: Enrolment, step: CourseStep, nth: number): Promise<Row> {
  const lesson = lessonOf(step);
  const pill = h("span");
  const enter = () =>
    attempt("The lesson did not open.", async () => {
      if (state.key === lessonKey(lesson)) return go("timeline");
      await task("Opening the lesson", async () =>
        openLesson(await readLesson(lesson.file, lesson.name), {}, await enrolment.carriedTo(step)),
      );
    });
  const label = heading(nth, "Lesson", (await coverOf(lesson.file)).title, pill);
  const element =
    lesson.name && !(await enrolment.carriedTo(step))
      ? h("a", { class: "card step", href: lessonLink(lesson.name) }, ...label)
      : h("button", { class: "card step", type: "button", click: enter }, ...label);
  const status = async () => {
    const work = await enrolment.workIn(step);
    return work ? (work.solved ? "solved" : "started") : "untouched";
  };
  return { element, pill, status };
}

async function exerciseRow(
  enrolment: Enrolment,
  step: CourseStep,
  nth: number,
  changed: () => void,
): Promise<Row> {
  const exercise = await enrolment.exercise(step);
  const reveals = enrolment.course.show_answers;
  const given = () => enrolment.answerTo(step, exercise);
  const give = (answer: string) => {
    enrolment.answer(step, exercise, answer);
    changed();
  };
  const note = reveals
    ? "You answer once, and then see the solution."
    : "You can change your answer until you hand it in.";
  const own = enrolment.student
    ? exerciseView(exercise, { reveals, note, given, give })
    : h("p", {}, "Give your name above to get your own numbers.");
  const pill = h("span");
  const element = h(
    "details",
    { class: "card" },
    h("summary", { class: "step" }, ...heading(nth, "Exercise", exercise.title, pill)),
    own,
    practice("Practise on other numbers, which do not count", step.value, "practice"),
  );
  const status = async () => {
    const answer = given();
    if (answer === null) return "untouched";
    return reveals ? (isRight(exercise, answer) ? "right" : "wrong") : "answered";
  };
  return { element, pill, status };
}

function nameForm(student: string, enrol: (name: string) => void): HTMLElement {
  const name = input({ required: true, maxlength: 100, pattern: ".*\\S.*", value: student });
  const label = student ? "Change name" : "Start";
  const note = student
    ? "Another name gets other numbers. The answers given under this one are kept."
    : "Write it as your teacher knows it. Your exercises' numbers follow from it.";
  const element = form(
    { class: "stack tight" },
    () => enrol(name.value),
    h(
      "div",
      { class: "row bottom" },
      field("Your name", name),
      h("button", { class: student ? "" : "primary" }, label),
    ),
    h("p", { class: "muted" }, note),
  );
  return student ? h("details", {}, h("summary", {}, `You are ${student}`), element) : element;
}

function saveAnswers(enrolment: Enrolment): Promise<void> {
  const { course, student } = enrolment;
  const words = `${student} ${course.title}`.match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
  const name = ["answers", ...words].join("-").slice(0, 60);
  return attempt("Nothing was downloaded.", async () =>
    download(`${name}.json`, await task("Collecting your answers", () => enrolment.answersFile())),
  );
}

function leave(): void {
  update({ course: null });
  forgetLink();
}

async function enrolled(enrolment: Enrolment, enrol: (name: string) => void): Promise<CoursePage> {
  const { course, student } = enrolment;
  const bar = h("progress", { max: course.steps.length, value: 0, "aria-label": "Steps done" });
  const tally = h("strong", { role: "status" });
  const advice = h("p");
  const refresh = async () => {
    const shown = rows.map(async ({ pill, status }) => {
      const { text, tone, done } = STATUSES[await status()];
      pill.className = `pill ${tone}`;
      pill.textContent = text;
      return done;
    });
    bar.value = (await Promise.all(shown)).filter(Boolean).length;
    tally.textContent = `${bar.value} of ${rows.length} done`;
    advice.className = allIsKept() ? "muted" : "bad";
    advice.textContent = allIsKept()
      ? "Your answers stay in this browser. Download them to hand them in, or to drop them on this course in another browser."
      : "This browser is not saving your answers. Download them before you reload or close the tab.";
  };
  const changed = () => attempt("Your progress could not be shown.", refresh);
  const rows = await Promise.all(
    course.steps.map((step, nth) =>
      step.kind === "exercise"
        ? exerciseRow(enrolment, step, nth, changed)
        : lessonRow(enrolment, step, nth),
    ),
  );
  const save = button("Download answers", () => saveAnswers(enrolment), {
    class: student ? "primary" : "",
    disabled: !student,
  });
  const element = h(
    "div",
    { class: "stack course" },
    h("p", {}, button("← All lessons", leave, { class: "link" })),
    h("div", {}, h("p", { class: "eyebrow" }, "Course"), h("h1", {}, course.title)),
    ...prose(course.text),
    h(
      "section",
      { class: "card", "aria-label": "Your progress" },
      nameForm(student, enrol),
      h("div", { class: "row" }, tally, bar, save),
      advice,
    ),
    h(
      "ol",
      { class: "stack tight", "aria-label": "Steps" },
      ...rows.map(({ element }) => h("li", {}, element)),
    ),
  );
  return { element, refresh };
}

export async function coursePage(file: string): Promise<CoursePage> {
  const element = h("div");
  let page: CoursePage;
  const show = async (name?: string) => {
    page = await enrolled(await Enrolment.in(file, name), enrol);
    fill(element, page.element);
  };
  const enrol = (name: string) =>
    attempt("Your name was not set.", () =>
      task("Drawing your numbers", () => show(name).then(() => page.refresh())),
    );
  await show();
  return { element, refresh: () => page.refresh() };
}
