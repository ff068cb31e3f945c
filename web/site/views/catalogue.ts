// The list of lessons and exercises, or in its place the course that the tab follows.
import { button, fill, h } from "../dom";
import { coverOf, LESSONS, lessonLink, solvedNames } from "../lessons";
import { state, update, watch } from "../store";
import { showError } from "../tasks";
import type { CoursePage } from "./course";

async function entry(
  { name, file }: (typeof LESSONS)[number],
  index: number,
): Promise<HTMLElement> {
  const { title, text } = await coverOf(file);
  const done = solvedNames().has(name) && h("span", { class: "pill good" }, "✓ Solved");
  const link = h(
    "a",
    { class: "card", href: lessonLink(name) },
    h("div", { class: "row spread" }, h("span", { class: "eyebrow" }, `Lesson ${index + 1}`), done),
    h("h2", {}, title),
    h("p", { class: "muted" }, text.replaceAll("`", "")),
  );
  return h("li", {}, link);
}

function allLessons(): CoursePage {
  const courses = h("div", { class: "row" });
  const list = h("ol", { class: "catalogue" });
  const exercises = h("div");
  const refresh = async () => {
    fill(list, ...(await Promise.all(LESSONS.map(entry))));
    const [{ knownCourses }, { topicList }] = await Promise.all([
      import("../course"),
      import("./exercise"),
    ]);
    const known = knownCourses().map(({ title, file }) =>
      button(title, () => update({ course: file })),
    );
    courses.hidden = known.length === 0;
    fill(courses, h("strong", {}, "Your courses"), ...known);
    if (!exercises.firstChild) fill(exercises, await topicList());
  };
  const lead =
    "Each takes a few minutes: predict what the scheduler will do, see what it does, then make it do better.";
  const byHand =
    "Work out by hand when a job starts, then follow the scheduler's own steps. Each seed has other numbers.";
  const own =
    "Teaching? A lesson, or a whole course with exercises, is one TOML file. Drop yours on this page, then press Share to send it to a class.";
  const element = h(
    "div",
    { class: "stack" },
    h("h1", {}, "Lessons"),
    courses,
    h("p", { class: "lead" }, lead),
    list,
    h("h2", {}, "Exercises"),
    h("p", { class: "lead" }, byHand),
    exercises,
    h("p", { class: "muted" }, own),
  );
  courses.hidden = true;
  return { element, refresh };
}

export function catalogue(): HTMLElement {
  const all = allLessons();
  const element = h("div", {}, all.element);
  let page: Promise<CoursePage> | null = null;
  const show = async () => {
    const { course } = state;
    page ??= course
      ? import("./course").then(({ coursePage }) => coursePage(course))
      : Promise.resolve(all);
    const wanted = page;
    const shown = await wanted;
    if (wanted !== page) return;
    if (element.firstChild !== shown.element) fill(element, shown.element);
    await shown.refresh();
  };
  watch(["course"], () => {
    page = null;
    fill(element);
  });
  watch(["view", "course"], () => {
    if (state.view !== "lessons") return;
    show().catch((error) => {
      showError("The lessons could not be listed.", error);
      page = null;
      update({ course: null });
    });
  });
  return element;
}
