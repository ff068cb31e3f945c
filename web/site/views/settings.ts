// Controls for values in a TOML text: a select for fixed words, and otherwise a field.
import type { Choice } from "../api";
import { button, field, fill, h, input, option } from "../dom";
import { Stopped } from "../engine";
import { sentence } from "../format";
import { termOfKey } from "../glossary";
import { type State, watch } from "../store";
import { describe, settled } from "../tasks";
import { help } from "../terms";

/** If it throws, the value stays in its control, with the error beneath it. */
type Setter = (path: string, value: string) => Promise<void>;

const FLAGS = ["false", "true"];
const wordsFor = ({ value, choices }: Choice) => (FLAGS.includes(value) ? FLAGS : choices);

/** The parser speaks of types and uses backquotes, which suits only those who write TOML. */
function refusalOf(value: string, error: unknown): string {
  const text = describe(error).replace(/^invalid \w+: .*, expected /s, () => `“${value}” is not `);
  return `${sentence(text.replace(/`([^`]*)`/g, "“$1”")).replace(/\.$/, "")}.`;
}

/** One value, with what it means and why it was refused. */
class Control {
  readonly element: HTMLElement;
  fault: string | null = null;
  private readonly input: HTMLInputElement | HTMLSelectElement;
  private readonly meaning = h("small", { class: "meaning" });
  private readonly refusal = h("p", { class: "outcome bad", "aria-live": "polite" });
  /** How many new values the module has not answered for yet. */
  private changing = 0;

  constructor(
    private choice: Choice,
    private readonly set: Setter,
  ) {
    const { path: name, label } = choice;
    const options = wordsFor(choice).map((word) => option(word));
    this.input = options.length
      ? h("select", { name }, ...options)
      : input({ name, placeholder: "not set" });
    this.input.addEventListener("change", () => this.apply());
    const labelled = field(sentence(label), this.input);
    const term = termOfKey(name);
    if (term?.values)
      labelled.append(h("div", { class: "with-help" }, this.input, help(label, [term])));
    this.meaning.id = `${this.input.id}-meaning`;
    this.input.setAttribute("aria-describedby", this.meaning.id);
    this.element = h("div", { class: "setting" }, labelled, this.meaning, this.refusal);
    this.restore();
  }

  show(choice: Choice): void {
    const typing = this.input === document.activeElement && this.choice.value === choice.value;
    this.choice = choice;
    if (!typing && this.changing === 0) this.restore();
  }

  /** Sets a value that was typed and never entered. */
  async commit(): Promise<void> {
    if (this.changing === 0 && this.input.value.trim() !== this.choice.value) await this.apply();
  }

  private restore(): void {
    const { path, value } = this.choice;
    const term = termOfKey(path);
    this.input.value = value;
    this.input.removeAttribute("aria-invalid");
    this.meaning.textContent = term?.values?.[value] ?? term?.meaning ?? "";
    this.fault = null;
    fill(this.refusal);
  }

  private refuse(why: string): void {
    const { label, value } = this.choice;
    this.fault = `The ${label} was not set. ${why}`;
    this.input.setAttribute("aria-invalid", "true");
    const back = () => {
      this.restore();
      this.input.focus();
    };
    const remedy = value ? `Go back to ${value}` : "Leave it unset";
    fill(this.refusal, `${why} `, button(remedy, back, { class: "link" }));
  }

  private async apply(): Promise<void> {
    this.changing++;
    const value = this.input.value.trim();
    const why = await this.set(this.choice.path, value).catch((error) =>
      error instanceof Stopped ? undefined : refusalOf(value, error),
    );
    if (why) this.refuse(why);
    await settled();
    if (--this.changing === 0 && !why) this.restore();
  }
}

export class Controls {
  readonly element = h("div", { class: "row settings" });
  private controls: Control[] = [];
  private shape = "";

  constructor(private readonly set: Setter) {}

  /** Keeps the elements if it can, so that an open menu or half-typed value survives a run. */
  show(choices: Choice[]): void {
    const shape = JSON.stringify(choices.map((choice) => [choice.path, wordsFor(choice)]));
    if (shape !== this.shape) {
      this.shape = shape;
      this.controls = choices.map((choice) => new Control(choice, this.set));
      fill(this.element, ...this.controls.map(({ element }) => element));
    }
    for (const [nth, choice] of choices.entries()) this.controls[nth]?.show(choice);
  }

  /** Sets every value on screen, and returns why any of them could not be set. */
  async commit(): Promise<string[]> {
    await Promise.all(this.controls.map((control) => control.commit()));
    await settled();
    return this.controls.flatMap(({ fault }) => fault ?? []);
  }
}

export function settings(keys: (keyof State)[], read: () => Choice[], set: Setter): HTMLElement {
  const controls = new Controls(set);
  watch(keys, () => controls.show(read()));
  return controls.element;
}
