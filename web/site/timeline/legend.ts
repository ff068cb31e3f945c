// Says what the timeline's colours and marks mean.
import { fill, h } from "../dom";
import { explained } from "../terms";
import type { Pen, Theme } from "./marks";
import * as marks from "./marks";

const BOX = { x: 1, y: 2, w: 28, h: 15 };
const MAX_USERS = 12;
type Entry = [label: string, onBar: boolean, draw: (pen: Pen, theme: Theme) => void];

export const OF_RUNS: Entry[] = [
  ["Backfilled", true, (pen) => marks.backfilled(pen, BOX)],
  ["Borrowed", true, (pen) => marks.borrowed(pen, BOX)],
  ["Preempted", true, (pen, theme) => marks.grace(pen, { ...BOX, x: 19, w: 10 }, theme)],
  ["Lost work", true, (pen) => marks.lost(pen, BOX)],
  [
    "Owned card",
    false,
    (pen, theme) => {
      marks.rectangle(pen, BOX, theme.owned);
      marks.diamond(pen, 15, 9.5, 4, theme);
    },
  ],
  [
    "Booked",
    false,
    (pen, theme) => {
      marks.bookedTint(pen, BOX, theme);
      marks.bookedFrame(pen, BOX, theme);
    },
  ],
];

const LIMIT: Entry = ["Time limit", false, (pen, theme) => marks.limit(pen, BOX, theme)];

export const OF_A_PLAYHEAD: Entry[] = [
  ["Reserved", false, (pen, theme) => marks.reserved(pen, BOX, theme)],
  LIMIT,
  ...OF_RUNS,
];

export const OF_A_CLUSTER: Entry[] = [
  ["Expected", false, (pen, theme) => marks.expected(pen, BOX, "#8894a4", theme)],
  LIMIT,
  ["Takes no jobs", false, (pen, theme) => marks.closed(pen, BOX, theme.muted)],
  ...OF_RUNS,
];

export function swatch(user: number): HTMLElement {
  const element = h("span", { class: "swatch" });
  element.style.background = marks.userColour(user);
  return element;
}

function sample([label, onBar, draw]: Entry): HTMLElement {
  const canvas = h("canvas", { "aria-hidden": "true" });
  const paint = () => {
    const pen = marks.penFor(canvas, 30, 18);
    if (onBar) marks.body(pen, BOX, "#c9d1db");
    draw(pen, marks.readTheme());
  };
  marks.darkScheme.addEventListener("change", paint);
  requestAnimationFrame(paint);
  return h("li", {}, canvas, h("span", {}, ...explained(label)));
}

export class Legend {
  readonly element: HTMLElement;
  private readonly people = h("ul", { "aria-label": "Users" });

  constructor(entries: Entry[]) {
    const samples = h("ul", { "aria-label": "Legend" }, ...entries.map(sample));
    this.element = h("div", { class: "legend" }, this.people, samples);
  }

  /** An empty name keeps the place, and so the colour, of someone who has no job here. */
  show(users: string[]): void {
    const all = users.flatMap((name, user) => (name ? [h("li", {}, swatch(user), name)] : []));
    const rest = all.length - MAX_USERS;
    fill(this.people, ...all.slice(0, MAX_USERS), rest > 0 && h("li", {}, `and ${rest} more`));
  }
}
