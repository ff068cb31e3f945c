// The geometry of one painting of the chart: turns times and lanes into pixels, and back.
import type { Booking } from "../api";
import { AXIS_HEIGHT, type Bar, type Block, type Layout, type Row } from "./layout";
import type { Box, Pen } from "./marks";
import type { Viewport } from "./viewport";

/** Boxes are cut this far outside the canvas, since canvases draw huge ones slowly or not at all. */
const OVERHANG = 8;

/** One time of a booking, on one block of its lanes. */
export interface Booked {
  booking: Booking;
  from: number;
  until: number;
  box: Box;
}

export class Frame {
  readonly gutter: number;
  readonly plot: Box;
  readonly start: number;
  readonly end: number;
  /** The rows in view. */
  readonly rows: Row[];
  /** The bookings in view. */
  readonly booked: Booked[];
  private readonly scale: number;

  constructor(
    readonly layout: Layout,
    viewport: Viewport,
    readonly width: number,
    readonly height: number,
    private readonly scroll: number,
  ) {
    this.gutter = width < 520 ? 80 : 112;
    this.plot = { x: this.gutter, y: AXIS_HEIGHT, w: width - this.gutter, h: height - AXIS_HEIGHT };
    this.start = viewport.start;
    this.end = viewport.start + viewport.span;
    this.scale = this.plot.w / viewport.span;
    this.rows = layout.rows.filter((row) => row.top + row.height > scroll && this.y(row) < height);
    this.booked = layout.blocks.flatMap((block) => this.place(block));
  }

  private place({ booking, first, last }: Block): Booked[] {
    const [y, bottom] = [this.y(first) + 1, this.y(last) + last.height - 1];
    if (bottom < AXIS_HEIGHT || y > this.height) return [];
    const shown = booking.times.filter(([from, until]) => from < this.end && until > this.start);
    return shown.map(([from, until]) => {
      const x = this.x(from);
      return { booking, from, until, box: { x, y, w: this.x(until) - x, h: bottom - y } };
    });
  }

  x(time: number): number {
    const x = this.gutter + (time - this.start) * this.scale;
    return Math.min(Math.max(x, this.gutter - OVERHANG), this.width + OVERHANG);
  }

  y(row: Row): number {
    return AXIS_HEIGHT + row.top - this.scroll;
  }

  timeAt(x: number): number {
    return this.start + (x - this.gutter) / this.scale;
  }

  box(row: Row, part: { top: number; height: number }, from: number, to: number): Box {
    const padding = row.height >= 30 ? 4 : row.height >= 8 ? 1 : 0;
    const inner = row.height - 2 * padding;
    const [x, h] = [this.x(from), part.height * inner];
    const w = this.x(to) - x;
    const y = this.y(row) + padding + part.top * inner;
    return { x, y, w: w > 4 ? w - 1 : Math.max(w, 1), h: h > 4 ? h - 1 : Math.max(h, 1) };
  }

  eachBar(visit: (bar: Bar, row: Row) => void): void {
    for (const row of this.rows) {
      for (const bar of row.bars) {
        if (bar.run.start > this.end) break;
        if (bar.run.end >= this.start) visit(bar, row);
      }
    }
  }

  barAt(x: number, y: number): Bar | undefined {
    if (x < this.gutter || y < AXIS_HEIGHT) return undefined;
    const row = this.rows.findLast((row) => this.y(row) <= y);
    return row?.bars.findLast((bar) => {
      const box = this.box(row, bar, bar.run.start, bar.run.end);
      return x >= box.x - 1 && x <= box.x + box.w + 1 && y >= box.y - 1 && y <= box.y + box.h + 1;
    });
  }

  bookedAt(x: number, y: number): Booked | undefined {
    if (x < this.gutter || y < AXIS_HEIGHT) return undefined;
    return this.booked.find(
      ({ box }) => x >= box.x - 1 && x <= box.x + box.w + 1 && y >= box.y && y <= box.y + box.h,
    );
  }

  within(pen: Pen, { x, y, w, h }: Box, draw: () => void): void {
    pen.save();
    pen.beginPath();
    pen.rect(x, y, w, h);
    pen.clip();
    draw();
    pen.restore();
  }
}
