// Says what the timeline's colours and marks mean.
import { fill, h } from "../dom";
import { state, watch } from "../store";
import type { Pen, Theme } from "./marks";
import * as marks from "./marks";

const BOX = { x: 1, y: 2, w: 28, h: 15 };
const MAX_USERS = 12;
type Entry = [label: string, onBar: boolean, draw: (pen: Pen, theme: Theme) => void];

const OF_RUNS: Entry[] = [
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
];

const OF_THE_PRESENT: Entry[] = [
  ["Reserved", false, (pen, theme) => marks.reserved(pen, BOX, theme)],
  ["Time limit", false, (pen, theme) => marks.limit(pen, BOX, theme)],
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
  return h("li", {}, canvas, label);
}

export function legend(withPlayhead: boolean): HTMLElement {
  const people = h("ul", { "aria-label": "Users" });
  watch(["overview"], () => {
    const users = state.overview?.timeline.users ?? [];
    const shown = users.slice(0, MAX_USERS).map((name, user) => h("li", {}, swatch(user), name));
    fill(
      people,
      ...shown,
      users.length > MAX_USERS && h("li", {}, `and ${users.length - MAX_USERS} more`),
    );
  });
  const entries = withPlayhead ? [...OF_THE_PRESENT, ...OF_RUNS] : OF_RUNS;
  return h(
    "div",
    { class: "legend" },
    people,
    h("ul", { "aria-label": "Legend" }, ...entries.map(sample)),
  );
}
