// Writes the page's state into a link's fragment, which no server sees, and reads it back.
import { compress, expand, MEGABYTE } from "./bytes";
import { ask } from "./engine";
import { LESSONS, lessonLink } from "./lessons";
import { open, readLesson } from "./scenario";
import { type OpenLesson, type State, state, update, VIEWS } from "./store";
import { task } from "./tasks";

const MAX_STATE_BYTES = 24 * MEGABYTE;

export interface Shared {
  scenario?: string;
  time?: number;
  view?: string;
  rules?: string;
  /** Rules A as they were when `rules` were made. Without it, they are the scenario's. */
  rulesBase?: string;
  /** A built-in lesson's name. */
  lesson?: string;
  /** A teacher's own lesson. */
  lessonFile?: string;
  guess?: number;
  /** A course's file. A link that has one holds nothing else. */
  course?: string;
}

const FIELD_TYPES: Record<keyof Shared, string> = {
  scenario: "string",
  time: "number",
  view: "string",
  rules: "string",
  rulesBase: "string",
  lesson: "string",
  lessonFile: "string",
  guess: "number",
  course: "string",
};

async function encode(shared: Shared): Promise<string> {
  const bytes = await compress(JSON.stringify(shared));
  const base64 = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  return `#s=${base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
}

async function decode(text: string): Promise<Shared> {
  if (!/^[\w-]+$/.test(text) || text.length % 4 === 1)
    throw new Error("It is damaged or cut short.");
  const binary = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
  const packed = new Blob([Uint8Array.from(binary, (letter) => letter.charCodeAt(0))]);
  const shared = JSON.parse(await (await expand(packed, "deflate", MAX_STATE_BYTES)).text());
  const sound = ([key, type]: [string, string]) => [type, "undefined"].includes(typeof shared[key]);
  if (!shared || !Object.entries(FIELD_TYPES).every(sound)) {
    throw new Error("It is not a link to this playground.");
  }
  return shared;
}

export function currentWork(): Shared {
  const { scenario, time, view, rules, lesson, guess } = state;
  const source = lesson?.name ? { lesson: lesson.name } : { lessonFile: lesson?.file };
  const other = rules && { rules: rules.text, rulesBase: rules.base };
  return { scenario, time, view, ...other, ...source, guess: guess ?? undefined };
}

const courseOnScreen = () => (state.view === "lessons" ? state.course : null);

/** The open lesson, or one that was written into a lab's own text. */
export async function lessonToShare(): Promise<OpenLesson | null> {
  if (courseOnScreen()) return null;
  if (state.lesson || !state.scenario.includes("lesson")) return state.lesson;
  return readLesson(state.scenario, null).catch(() => null);
}

/** A link to `lesson` from its start, or without one, to the course or the work on screen. */
export async function shareLink(lesson: OpenLesson | null): Promise<string> {
  const course = courseOnScreen();
  if (course) return new URL(await encode({ course }), location.href).href;
  const fragment = lesson?.name
    ? lessonLink(lesson.name)
    : await encode(lesson ? { lessonFile: lesson.file } : currentWork());
  return new URL(fragment, location.href).href;
}

async function lessonIn({ lesson: name, lessonFile }: Shared) {
  if (name === undefined) return lessonFile === undefined ? null : readLesson(lessonFile, null);
  const builtIn = LESSONS.find((lesson) => lesson.name === name);
  if (!builtIn) throw new Error(`There is no lesson called “${name}”.`);
  return readLesson(builtIn.file, name);
}

export async function openWork(shared: Shared): Promise<void> {
  if (shared.course !== undefined) {
    await (await import("./course")).openCourse(shared.course, false);
    return update({ view: "lessons", playing: false });
  }
  const lesson = await lessonIn(shared);
  const scenario = shared.scenario ?? lesson?.scenario;
  if (scenario === undefined) throw new Error("It holds no scenario.");
  const { time = -1, guess = -1, rules: text, rulesBase } = shared;
  const patch: Partial<State> = {
    lesson,
    guess: lesson?.choices[guess] === undefined ? null : guess,
    rules:
      text === undefined ? null : { text, base: rulesBase ?? (await ask("rulesOf", scenario)) },
    view: VIEWS.find((view) => view === shared.view) ?? "timeline",
  };
  if (Number.isSafeInteger(time) && time >= 0) patch.time = time;
  await open(scenario, patch);
}

export function openLink(hash: string): Promise<void> {
  return task("Opening the link", async () => {
    const parameters = new URLSearchParams(hash.slice(1));
    const name = parameters.get("lesson");
    const shared = name === null ? await decode(parameters.get("s") ?? "") : { lesson: name };
    await openWork(shared);
  });
}
