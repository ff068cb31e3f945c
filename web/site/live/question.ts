// Something that the page asks beside live.json, such as a search, and the latest answer to it.
import { fetchJson } from "./poll";

export class Question<Answer> {
  /** Both are null until the server has been heard on the present question. */
  answer: Answer | null = null;
  error: string | null = null;
  private path: string | null = null;
  private isAsking = false;

  constructor(private readonly changed: () => void) {}

  /** The same path again renews the answer. Null drops the question. */
  ask(path: string | null): void {
    if (path !== this.path) [this.path, this.answer, this.error] = [path, null, null];
    if (!this.isAsking) void this.send();
  }

  /** One request is under way at most, so fast typing does not queue up work on the server. */
  private async send(): Promise<void> {
    const { path } = this;
    if (path === null) return;
    this.isAsking = true;
    const heard = await fetchJson<Answer>(path).then(
      (answer) => ({ answer, error: null }),
      ({ message }: Error) => ({ answer: null, error: message }),
    );
    this.isAsking = false;
    if (path !== this.path) return this.send();
    Object.assign(this, heard);
    this.changed();
  }
}
