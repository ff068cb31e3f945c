// The built-in lessons, which are the files in web/lessons, and which of them are solved.
import type { OpenLesson } from "./store";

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

const STORAGE_KEY = "rota.solved";

function stored(): string[] {
  try {
    return [...JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]")];
  } catch {
    return [];
  }
}

export const solved = new Set(stored());

export function markSolved(name: string): void {
  for (const other of [...stored(), name]) solved.add(other);
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify([...solved]));
  } catch {
    // Without storage, progress lasts as long as the page.
  }
}
