// The built-in lessons, which are the files in web/lessons; which lessons are solved; and the course
// that this tab follows.
import { ask } from "./engine";
import { keep, keepEntry, keptRecord } from "./kept";
import { type OpenLesson, state, update, watch } from "./store";

export type LessonSource = Pick<OpenLesson, "name" | "file">;

const files = import.meta.glob<string>("../lessons/*.toml", {
  query: "?raw",
  import: "default",
  eager: true,
});

/** A name leaves out the file's number, so that links outlive a change of order. */
export const LESSONS = Object.entries(files)
  .sort(([a], [b]) => (a < b ? -1 : 1))
  .map(([path, file]) => ({ name: path.replace(/^.*\/(\d+-)?|\.toml$/g, ""), file }));

export const lessonLink = (name: string) => `#lesson=${encodeURIComponent(name)}`;
export const positionOf = (lesson: OpenLesson) =>
  LESSONS.findIndex(({ name }) => name === lesson.name);

/** A lesson's title and story. Unlike `readLesson`, this runs nothing, and so needs no Lua. */
export async function coverOf(file: string): Promise<{ title: string; text: string }> {
  const { title, lesson } = JSON.parse(await ask("tablesOf", file));
  return { title: String(title), text: String(lesson?.text ?? "") };
}

const SOLVED = "rota.solved";
const SOLUTIONS = "rota.solutions";
const COURSE = "rota.course";

export const solvedNames = () => new Set(Object.values(keptRecord<string>(SOLVED)));

/** The scenario is kept too, so that a student may play on and still hand in what solved it. */
export function markSolved({ name, title }: OpenLesson, scenario: string): void {
  if (name) keep(SOLVED, JSON.stringify([...solvedNames().add(name)]));
  keepEntry(SOLUTIONS, name ? `lesson ${name}` : `own lesson ${title.trim()}`, scenario);
}

/** Solutions go by the id of a course's step, so that they outlast a change of a lesson's wording. */
export const solutionOf = (id: string): string | undefined => keptRecord<string>(SOLUTIONS)[id];

/** Each tab follows its own course, also after a reload. */
export function followCourse(): void {
  const orNull = <T>(use: () => T) => {
    try {
      return use();
    } catch {
      return null;
    }
  };
  update({ course: orNull(() => sessionStorage.getItem(COURSE)) || null });
  watch(["course"], () => orNull(() => sessionStorage.setItem(COURSE, state.course ?? "")));
}
