// A course, and a student's answers to it. The answers are kept by the course's title and the
// student's name, so a teacher may send a new version, and a mistyped name loses nothing.
import type { Course, CourseStep, Exercise } from "./api";
import { ask } from "./engine";
import { keepEntry, keptRecord } from "./kept";
import { LESSONS, type LessonSource, solutionOf } from "./lessons";
import { savedWork } from "./session";
import { update } from "./store";

/** A time for an exercise, with the hash of its numbers; or a scenario for a lesson. */
export interface Answer {
  answer: string;
  numbers?: string;
}

/** What a student hands in, and `rota sim --mark` reads. */
interface AnswersFile {
  rota_answers: 1;
  course: string;
  student: string;
  saved: string;
  answers: Record<string, Answer>;
}

const COURSES = "rota.courses";
type Known = { file: string; student: string };

const known = (title: string) =>
  new Map(Object.entries(keptRecord<Known>(COURSES))).get(title) ?? null;

/** The courses that this browser has opened, as their titles and files. */
export const knownCourses = () =>
  Object.entries(keptRecord<Known>(COURSES)).map(([title, { file }]) => ({ title, file }));

export async function readCourse(file: string, checksLessons = false): Promise<Course> {
  const names = LESSONS.map(({ name }) => name).join("\n");
  return JSON.parse(await ask("readCourse", file, names, checksLessons));
}

/** A teacher's file is checked in full. A link was made from a file that passed. */
export async function openCourse(file: string, checksLessons: boolean): Promise<void> {
  const { title } = await readCourse(file, checksLessons);
  keepEntry(COURSES, title, { file, student: known(title)?.student ?? "" });
  update({ course: file });
}

export const lessonOf = ({ kind, value }: CourseStep): LessonSource =>
  (kind === "lesson" && LESSONS.find(({ name }) => name === value)) || { name: null, file: value };

/** One student's way through one course. Until they give their name, `student` is empty. */
export class Enrolment {
  private constructor(
    readonly course: Course,
    readonly student: string,
    private readonly storageKey: string,
  ) {}

  /** Without `name`, it is the student who last gave theirs. */
  static async in(file: string, name?: string): Promise<Enrolment> {
    const course = await readCourse(file);
    const student = (name ?? known(course.title)?.student ?? "").normalize().trim();
    if (name !== undefined) keepEntry(COURSES, course.title, { file, student });
    const key = `rota.answers ${JSON.stringify([course.title, await ask("studentKey", student)])}`;
    return new Enrolment(course, student, key);
  }

  async exercise({ id, value }: CourseStep): Promise<Exercise> {
    const seed = await ask("courseSeed", this.course.title, id, this.student);
    return JSON.parse(await ask("exercise", value, seed));
  }

  private stored({ id }: CourseStep): Answer | undefined {
    return keptRecord<Answer>(this.storageKey)[id];
  }

  answerTo(step: CourseStep, { numbers }: Exercise): string | null {
    const stored = this.stored(step);
    return stored && stored.numbers === numbers ? stored.answer : null;
  }

  /** Once a solution has been shown, in whichever tab, the answer stands. */
  answer(step: CourseStep, exercise: Exercise, answer: string): void {
    if (this.course.show_answers && this.answerTo(step, exercise) !== null) return;
    keepEntry(this.storageKey, step.id, { answer, numbers: exercise.numbers });
  }

  private async keepIfSolved(step: CourseStep, answer: string | undefined): Promise<boolean> {
    if (answer === undefined || !(await ask("solves", lessonOf(step).file, answer))) return false;
    keepEntry(this.storageKey, step.id, { answer });
    return true;
  }

  /** The best work in a lesson, judged as the teacher's command will. Null before its prediction. */
  async workIn(step: CourseStep): Promise<{ answer: string; solved: boolean } | null> {
    const work = await savedWork(lessonOf(step));
    const changed = work && work.scenario !== work.origin ? work.scenario : undefined;
    for (const answer of new Set([this.stored(step)?.answer, solutionOf(step.id), changed]))
      if (answer && (await this.keepIfSolved(step, answer))) return { answer, solved: true };
    return work && work.guess !== null ? { answer: work.scenario, solved: false } : null;
  }

  /** A solution from another browser, or from an earlier wording, to a lesson that has no work here. */
  async carriedTo(step: CourseStep): Promise<string | undefined> {
    return (await savedWork(lessonOf(step))) ? undefined : (await this.workIn(step))?.answer;
  }

  async answersFile(): Promise<string> {
    const answers: Record<string, Answer> = {};
    for (const step of this.course.steps) {
      const { answer, numbers } =
        (step.kind === "exercise" ? this.stored(step) : ((await this.workIn(step)) as Answer)) ??
        {};
      if (answer !== undefined) answers[step.id] = { answer, numbers };
    }
    const { course, student } = this;
    const saved = new Date().toISOString();
    const file: AnswersFile = { rota_answers: 1, course: course.title, student, saved, answers };
    return `${JSON.stringify(file, null, 2)}\n`;
  }

  /** Adds answers from another browser to those given here, and replaces none of them. */
  async adopt(answers: AnswersFile["answers"]): Promise<void> {
    for (const step of this.course.steps) {
      const { answer, numbers } = answers[step.id] ?? {};
      if (typeof answer !== "string") continue;
      if (step.kind !== "exercise") await this.keepIfSolved(step, answer);
      else if (!this.stored(step)) keepEntry(this.storageKey, step.id, { answer, numbers });
    }
  }
}

function parseAnswers(text: string): AnswersFile {
  try {
    const file = JSON.parse(text);
    const names = [file.course, file.student].every((it) => typeof it === "string" && it.trim());
    if (file.rota_answers === 1 && names && file.answers) return file;
  } catch {
    // It is refused below, like any other file that is not as it was saved.
  }
  throw new Error("These answers are damaged, cut short, or from a newer version of Rota.");
}

/** Goes on with the course that a downloaded file of answers belongs to. */
export async function openAnswers(text: string): Promise<void> {
  const { course, student, answers } = parseAnswers(text);
  const file = known(course)?.file;
  if (!file) throw new Error(`These are answers to “${course}”. Open that course first.`);
  await (await Enrolment.in(file, student)).adopt(answers);
  // The course may be on screen already, with another student's answers.
  update({ course: null });
  update({ course: file, notice: { kind: "info", text: `Added ${student}'s answers.` } });
}
