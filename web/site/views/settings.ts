// Controls for values in a TOML text: a select for fixed words, and otherwise a field.
import type { Choice } from "../api";
import { field, fill, h, input, option } from "../dom";
import { sentence, words } from "../format";
import { type State, watch } from "../store";
import { settled } from "../tasks";

type Setter = (path: string, value: string) => Promise<void>;

const FLAGS = ["false", "true"];
const wordsFor = ({ value, choices }: Choice) => (FLAGS.includes(value) ? FLAGS : choices);

function labelOf(path: string): string {
  const [table, ...rest] = path.split(".");
  if (table === "scheduler") return sentence(words(rest.join(" ")));
  const [name, ...keys] = rest;
  const key = words(keys.join(" ")).replace("gpus", "GPUs");
  if (table === "jobs") return `${name}: ${key === "time" ? "time limit" : key}`;
  if (table === "accounts") return `${name}: ${key}`;
  if (table === "bookings") return `Booking ${name}: ${key}`;
  if (table === "owners") return `Owner ${Number(name) + 1}: ${key}`;
  return sentence(words(`${table} ${name} ${key}`).trim());
}

export class Controls {
  readonly element = h("div", { class: "row settings" });
  private controls: (HTMLInputElement | HTMLSelectElement)[] = [];
  private shape = "";
  private choices: Choice[] = [];
  /** Controls whose new value the module has not answered for yet. */
  private readonly changing = new Set<Element>();

  constructor(private readonly set: Setter) {}

  /** Keeps the elements if it can, so that an open menu or half-typed value survives a run. */
  show(choices: Choice[]): void {
    const shape = JSON.stringify(choices.map((choice) => [choice.path, wordsFor(choice)]));
    const old = shape === this.shape ? this.choices : [];
    this.choices = choices;
    if (shape !== this.shape) {
      this.shape = shape;
      this.controls = choices.map((choice) => this.control(choice));
      fill(this.element, ...this.controls.map((control) => field(labelOf(control.name), control)));
    }
    this.controls.forEach((control, index) => {
      const value = choices[index]?.value ?? "";
      const typing = control === document.activeElement && old[index]?.value === value;
      if (!typing && !this.changing.has(control)) control.value = value;
    });
  }

  private control(choice: Choice): HTMLInputElement | HTMLSelectElement {
    const { path } = choice;
    const options = wordsFor(choice).map((word) => option(word));
    const control = options.length
      ? h("select", { name: path }, ...options)
      : input({ name: path, placeholder: "not set" });
    control.addEventListener("change", async () => {
      this.changing.add(control);
      await this.set(path, control.value.trim());
      await settled();
      this.changing.delete(control);
      control.value = this.choices.find((choice) => choice.path === path)?.value ?? "";
    });
    return control;
  }
}

export function settings(keys: (keyof State)[], read: () => Choice[], set: Setter): HTMLElement {
  const controls = new Controls(set);
  watch(keys, () => controls.show(read()));
  return controls.element;
}
