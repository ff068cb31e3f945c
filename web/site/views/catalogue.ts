// The list of lessons.
import { fill, h } from "../dom";
import { LESSONS, lessonLink, solved } from "../lessons";
import { readLesson } from "../scenario";
import { state, watch } from "../store";
import { describe } from "../tasks";

async function entry(
  { name, file }: (typeof LESSONS)[number],
  index: number,
): Promise<HTMLElement> {
  const { title, text } = await readLesson(file, name).catch((error) => ({
    title: name,
    text: describe(error),
  }));
  const done = solved.has(name) && h("span", { class: "pill good" }, "✓ Solved");
  const link = h(
    "a",
    { class: "card", href: lessonLink(name) },
    h("div", { class: "row spread" }, h("span", { class: "eyebrow" }, `Lesson ${index + 1}`), done),
    h("h2", {}, title),
    h("p", { class: "muted" }, text),
  );
  return h("li", {}, link);
}

export function catalogue(): HTMLElement {
  const list = h("ol", { class: "catalogue" });
  watch(["view"], async () => {
    if (state.view === "lessons") fill(list, ...(await Promise.all(LESSONS.map(entry))));
  });
  const lead =
    "Each takes a few minutes: predict what the scheduler will do, see what it does, then make it do better.";
  const own =
    "Teaching? A lesson is one TOML file. Drop yours on this page, then press Share to send it to a class.";
  return h(
    "div",
    { class: "stack" },
    h("h1", {}, "Lessons"),
    h("p", { class: "lead" }, lead),
    list,
    h("p", { class: "muted" }, own),
  );
}
