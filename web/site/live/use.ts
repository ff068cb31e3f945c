// A card's use and memory over the past day, as a small chart.
import type { LiveCard } from "../api";
import { h } from "../dom";
import { type Cluster, dotted } from "./cluster";

/** Five minutes of a card's readings, as in use.json. `sum` is of `count` percentages. */
export interface Step {
  from: number;
  sum: number;
  count: number;
  peak_mib: number | null;
}

const STEP = 300;
const HOUR = 3600;
const STEPS_A_DAY = (24 * HOUR) / STEP;

/** As `rota gpus` writes what is in use. */
function memory(mib: number): string {
  if (mib < 1024) return `${mib}M`;
  return `${mib < 100 * 1024 ? Math.floor((mib * 10) / 1024) / 10 : Math.floor(mib / 1024)}G`;
}

function svg(
  tag: string,
  attributes: Record<string, string | number>,
  ...children: (Node | string)[]
) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** The mean use and the peak memory, each in words if the card reports it. */
function figures(steps: Step[]): [use: string | false, peak: string | false] {
  const total = (key: "sum" | "count") => steps.reduce((sum, step) => sum + step[key], 0);
  const peaks = steps.flatMap(({ peak_mib }) => peak_mib ?? []);
  return [
    total("count") > 0 && `mean use ${Math.round(total("sum") / total("count"))}%`,
    peaks.length > 0 && `peak memory ${memory(Math.max(...peaks))}`,
  ];
}

export function pastDay(gpu: LiveCard, all: Step[], cluster: Cluster): HTMLElement | false {
  const first = (Math.floor((cluster.origin + cluster.now) / STEP) + 1 - STEPS_A_DAY) * STEP;
  const steps = all.filter(({ from }) => from >= first);
  if (steps.length === 0) return false;
  const x = (time: number) => (time - first) / STEP;
  let [bars, line] = ["", ""];
  steps.forEach(({ from, sum, count, peak_mib }, index) => {
    if (count > 0) bars += `M${x(from)} 100v${-Math.round(sum / count)}h1V100z`;
    if (peak_mib === null || gpu.vram_mib === 0) return;
    // A time without readings stays a gap.
    const before = steps[index - 1];
    const goesOn = before?.from === from - STEP && before.peak_mib !== null;
    line += `${goesOn ? "L" : "M"}${x(from)} ${Math.round(100 - (100 * peak_mib) / gpu.vram_mib)}h1`;
  });
  const hours = Array.from({ length: 24 }, (_, nth) => {
    const start = first + nth * HOUR;
    const within = steps.filter(({ from }) => from >= start && from < start + HOUR);
    const text = dotted(...figures(within)) || "no readings";
    const title = svg("title", {}, `The hour from ${cluster.date(start)}: ${text}`);
    return svg("rect", { x: x(start), width: HOUR / STEP, height: 100 }, title);
  });
  const [use, peak] = figures(steps);
  const chart = svg(
    "svg",
    {
      viewBox: `0 0 ${STEPS_A_DAY} 100`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Past day: ${dotted(use, peak)}`,
    },
    svg("path", { class: "use", d: bars }),
    svg("path", { class: "memory", d: line }),
    ...hours,
  );
  const keys = [
    use && h("small", { class: "use" }, use),
    peak && h("small", { class: "memory" }, peak),
  ];
  const ends = h("div", { class: "row spread" }, h("small", {}, "24h ago"), h("small", {}, "now"));
  return h(
    "figure",
    { class: "past-day" },
    h("figcaption", { class: "row" }, ...keys),
    chart,
    ends,
  );
}
