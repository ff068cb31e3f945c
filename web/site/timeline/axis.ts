// The time axis: round times, their grid lines and their labels.
import type { Frame } from "./frame";
import { AXIS_HEIGHT } from "./layout";
import { type Box, type Pen, rectangle, type Theme } from "./marks";

const MINUTE_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map((minutes) => minutes * 60);
const STEPS = [1, 2, 5, 10, 30, ...MINUTE_STEPS];
const DAY = 86400;

function tickStep(least: number): number {
  const power = DAY * 10 ** Math.max(0, Math.floor(Math.log10(least / DAY)));
  const days = [1, 2, 5, 10].map((factor) => factor * power);
  return [...STEPS, ...days].find((step) => step >= least) ?? least;
}

function* ticks(frame: Frame): Generator<[time: number, x: number]> {
  const step = tickStep(((frame.end - frame.start) * 64) / frame.plot.w);
  const { phase } = frame.layout.clock;
  const first = Math.ceil((frame.start + phase) / step) * step - phase;
  for (let time = first; time <= frame.end; time += step) {
    yield [time, Math.round(frame.x(time))];
  }
}

export function paintGrid(pen: Pen, frame: Frame, theme: Theme): void {
  for (const [, x] of ticks(frame)) {
    rectangle(pen, { x, y: AXIS_HEIGHT - 8, w: 1, h: frame.height }, theme.line);
  }
}

/** Leaves out the labels that `taken` would cut in two. */
export function paintTimes(pen: Pen, frame: Frame, taken: Box | null, theme: Theme): void {
  pen.font = `12px ${theme.font}`;
  pen.fillStyle = theme.muted;
  let clearFrom = 0;
  for (const [time, x] of ticks(frame)) {
    const label = frame.layout.clock.tick(time);
    const half = pen.measureText(label).width / 2;
    if (x - half < clearFrom || x + half > frame.width) continue;
    if (taken && x + half + 3 > taken.x && x - half - 3 < taken.x + taken.w) continue;
    pen.fillText(label, x - half, 12);
    clearFrom = x + half + 8;
  }
}
