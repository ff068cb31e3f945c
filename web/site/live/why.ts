// The answer of `rota why` for the job that has been clicked.
import type { Why } from "../api";
import { h } from "../dom";
import { Question } from "./question";

export class Explanation {
  job: number | null = null;
  private readonly question: Question<Why>;

  constructor(changed: () => void) {
    this.question = new Question(changed);
  }

  /** The same job again renews the answer. */
  ask(job: number | null): void {
    this.job = job;
    this.question.ask(job === null ? null : `why/${job}`);
  }

  view(): HTMLElement {
    const { answer, error } = this.question;
    return h("p", { class: "why" }, answer?.text ?? error ?? "Asking the server…");
  }
}
