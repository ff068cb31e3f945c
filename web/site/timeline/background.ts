// Paints what does not depend on the present moment: the grid, the lanes, bookings and bars.
import type { Run } from "../api";
import { plural } from "../format";
import { paintGrid } from "./axis";
import type { Frame } from "./frame";
import type { Bar, Row } from "./layout";
import type { Box, Pen, Theme } from "./marks";
import * as marks from "./marks";

const isLost = (run: Run) => ["preempted", "requeued", "timeout"].includes(run.outcome);
const hasFault = (row: Row) => row.closures.some(({ fault }) => fault);

export function traitsOf(run: Run, borrowed: boolean): string[] {
  const traits = [run.backfilled && "backfilled", borrowed && "borrowed"];
  traits.push(run.outcome !== "completed" && run.outcome.replaceAll("_", " "));
  traits.push(isLost(run) && "work lost");
  return traits.filter((trait) => trait !== false);
}

export const traitsOfBar = (bar: Pick<Bar, "run" | "borrowed" | "expected">) =>
  bar.expected ? ["expected"] : traitsOf(bar.run, bar.borrowed);

function paintLaneLabel(pen: Pen, frame: Frame, row: Row, theme: Theme): void {
  const { label, detail, owner, slots, kind } = row.lane;
  const lines = [label, kind === "cpus" ? plural(slots, "CPU") : detail];
  if (owner)
    lines.splice(row.height >= 44 ? 2 : 1, 0, frame.gutter > 100 ? `owned by ${owner}` : owner);
  const shown = lines.slice(0, Math.max(1, Math.floor(row.height / 14)));
  const top = frame.y(row) + Math.max(row.height, 12) / 2 - (shown.length - 1) * 7;
  shown.forEach((line, index) => {
    pen.font = index === 0 ? `600 12px ${theme.font}` : `11px ${theme.font}`;
    pen.fillStyle = index > 0 ? theme.muted : hasFault(row) ? theme.bad : theme.ink;
    pen.fillText(marks.fitted(pen, line, frame.gutter - (index ? 6 : 16)), 4, top + index * 14);
  });
}

function paintLanes(pen: Pen, frame: Frame, theme: Theme): void {
  let clearFrom = Number.NEGATIVE_INFINITY;
  frame.rows.forEach((row, index) => {
    const y = frame.y(row);
    const opensNode = frame.rows[index - 1]?.lane.node !== row.lane.node;
    if (row.lane.owner) {
      marks.rectangle(pen, { x: 0, y, w: frame.width, h: row.height }, theme.owned);
      const size = Math.min(4, row.height / 2);
      marks.diamond(pen, frame.gutter - 8, y + Math.min(row.height / 2, 12), size, theme);
    }
    if (hasFault(row)) {
      const size = Math.min(5, row.height / 2);
      marks.warning(
        pen,
        frame.gutter - (row.lane.owner ? 19 : 8),
        y + Math.min(row.height / 2, 12),
        size,
        theme,
      );
    }
    if (opensNode) marks.rectangle(pen, { x: 0, y, w: frame.width, h: 1 }, theme.line);
    if (y < clearFrom || (row.height < 13 && !opensNode)) return;
    paintLaneLabel(pen, frame, row, theme);
    clearFrom = y + 13;
  });
}

function paintBarLabel(pen: Pen, box: Box, bar: Bar, user: string, theme: Theme): void {
  const details = [user, ...traitsOfBar(bar)].join(" · ");
  const lines = box.h >= 32 ? [bar.job.name, details] : [`${bar.job.name} · ${details}`];
  const top = box.y + box.h / 2 - (lines.length - 1) * 7;
  lines.forEach((line, index) => {
    pen.font = index === 0 ? `600 ${box.h >= 32 ? 13 : 11}px ${theme.font}` : `11px ${theme.font}`;
    const text = marks.fitted(pen, line, box.w - 9);
    if (!text) return;
    // A plain patch keeps a pattern from running through the letters.
    const patch = {
      x: box.x + 3,
      y: top + index * 14 - 7,
      w: pen.measureText(text).width + 4,
      h: 14,
    };
    if (!bar.expected) marks.rectangle(pen, patch, marks.userColour(bar.job.user));
    pen.fillStyle = bar.expected ? theme.ink : marks.BAR_INK;
    pen.fillText(text, box.x + 5, top + index * 14);
  });
}

function paintTraits(pen: Pen, box: Box, { run, borrowed }: Bar): void {
  if (isLost(run)) marks.lost(pen, box);
  if (run.backfilled) marks.backfilled(pen, box);
  if (borrowed) marks.borrowed(pen, box);
}

function paintBars(pen: Pen, frame: Frame, users: string[], theme: Theme): void {
  // In a long run most bars are slivers, and only the first on each pixel need be painted.
  const paintedTo = new Int32Array(Math.ceil(frame.height));
  frame.eachBar((bar, row) => {
    const { run, job } = bar;
    const box = frame.box(row, bar, run.start, run.end);
    if (box.w <= 1) {
      const [x, y] = [Math.floor(box.x), Math.floor(box.y)];
      if (paintedTo[y] === x) return;
      paintedTo[y] = box.x = x;
    }
    const colour = marks.userColour(job.user);
    if (bar.expected) marks.expected(pen, box, colour, theme);
    else if (box.w > 10 && box.h > 10) marks.body(pen, box, colour);
    else marks.rectangle(pen, box, colour);
    if (box.w < 3) return;
    if (!bar.expected) paintTraits(pen, box, bar);
    if (box.w > 28 && box.h >= 14) paintBarLabel(pen, box, bar, users[job.user] ?? "", theme);
    if (run.preempted_at !== null)
      marks.grace(pen, frame.box(row, bar, run.preempted_at, run.end), theme);
  });
}

export function paintBackground(pen: Pen, frame: Frame, users: string[], theme: Theme): void {
  paintGrid(pen, frame, theme);
  frame.within(pen, { ...frame.plot, x: 0, w: frame.width }, () => paintLanes(pen, frame, theme));
  frame.within(pen, frame.plot, () => {
    for (const { box } of frame.booked) marks.bookedTint(pen, box, theme);
    paintBars(pen, frame, users, theme);
    for (const { box } of frame.booked) marks.bookedFrame(pen, box, theme);
  });
}
