// Paints what depends on the present moment and the selection, over the background.
import type { Job, Reservation } from "../api";
import { paintTimes } from "./axis";
import type { Booked, Frame } from "./frame";
import { AXIS_HEIGHT, fractionOf } from "./layout";
import type { Box, Pen, Theme } from "./marks";
import * as marks from "./marks";

export interface Overlay {
  /** Null for a chart without a playhead. */
  time: number | null;
  jobs: Map<number, Job>;
  reservations: Reservation[];
  selected: number | null;
  blockers: number[];
}

function dimFuture(pen: Pen, frame: Frame, time: number, theme: Theme): void {
  // Any stronger, and the labels on the bars would be hard to read.
  pen.globalAlpha = marks.darkScheme.matches ? 0.2 : 0.3;
  marks.rectangle(pen, { ...frame.plot, x: frame.x(time), w: frame.width }, theme.surface);
}

/** Whatever keeps jobs off a lane. */
function paintClosures(pen: Pen, frame: Frame, theme: Theme): void {
  for (const row of frame.rows) {
    for (const { from, until, text, fault } of row.closures) {
      if (from > frame.end || until < frame.start) continue;
      const box = frame.box(row, { top: 0, height: 1 }, from, until);
      const colour = fault ? theme.bad : theme.muted;
      marks.closed(pen, box, colour);
      if (box.h < 14) continue;
      const x = Math.max(box.x, frame.gutter) + 4;
      const w = Math.min(box.x + box.w, frame.width) - x;
      marks.tag(pen, { x, y: box.y + box.h / 2 - 7, w, h: 0 }, text, colour, theme);
    }
  }
}

function paintReservations(pen: Pen, frame: Frame, overlay: Overlay, theme: Theme): void {
  for (const { id, start, end, likely_start, at } of overlay.reservations) {
    let label = `reserved for ${overlay.jobs.get(id)?.name}`;
    if (start === null) label += likely_start === null ? ", start unknown" : ", start predicted";
    for (const stretch of at) {
      const row = frame.layout.rows[stretch[0]];
      if (!row) continue;
      const edge = frame.timeAt(frame.width - 220);
      const from = start ?? Math.min(likely_start ?? edge, Math.max(edge, overlay.time ?? 0));
      const box = frame.box(
        row,
        fractionOf(row.lane, stretch),
        from,
        end ?? Number.POSITIVE_INFINITY,
      );
      marks.reserved(pen, box, theme);
      if (box.h < 18) continue;
      const corner = { ...box, y: Math.max(box.y - 7, frame.plot.y), w: Math.max(box.w, 70) };
      marks.tag(pen, corner, box.w < 130 ? label && "reserved" : label, theme.accent, theme);
      label = "";
    }
  }
}

/** The label is at the foot and to the right, clear of those of bars and reservations. */
function paintBookingLabel(pen: Pen, frame: Frame, { booking, box }: Booked, theme: Theme): void {
  const right = Math.min(box.x + box.w, frame.width);
  const room = right - Math.max(box.x, frame.gutter);
  if (box.h < 12) return;
  pen.font = `600 11px ${theme.font}`;
  const whole = `${booking.name}, booked for ${booking.holders}`;
  const fits = pen.measureText(whole).width + 9 <= room;
  const label = fits ? whole : marks.fitted(pen, booking.name, room - 9);
  const w = pen.measureText(label).width + 9;
  const y = Math.min(box.y + box.h, frame.height) - 14;
  marks.tag(pen, { x: right - w + 1, y, w, h: 0 }, label, theme.booked, theme);
}

function paintJobs(pen: Pen, frame: Frame, { time, selected, blockers }: Overlay, theme: Theme) {
  const blocking = new Set(blockers);
  frame.eachBar((bar, row) => {
    const { job, run } = bar;
    const running = time !== null && !bar.expected && run.start <= time && time < run.end;
    if (running && job.limit !== null && row.height >= 8) {
      marks.limit(pen, frame.box(row, bar, time, run.start + job.limit), theme);
    }
    const blocks =
      blocking.has(job.id) && (running || run === job.runs.find(({ end }) => end > (time ?? 0)));
    if (job.id !== selected && !blocks) return;
    const box = frame.box(row, bar, run.start, run.end);
    marks.outline(pen, box, blocks ? theme.bad : theme.ink, 2.5);
    if (!blocks || box.h < 18 || box.w < 50) return;
    marks.tag(
      pen,
      { x: box.x + box.w - 48, y: frame.y(row), w: 60, h: 0 },
      "blocks",
      theme.bad,
      theme,
    );
  });
}

/** The selected job's first wait, as a bracket under the axis. */
function paintWait(pen: Pen, frame: Frame, job: Job, theme: Theme): void {
  const x = frame.x(job.submit);
  const w = frame.x(job.runs[0]?.start ?? job.end ?? Number.POSITIVE_INFINITY) - x;
  if (w <= 0) return;
  marks.rectangle(pen, { x, y: AXIS_HEIGHT - 8, w, h: 2 }, theme.ink);
  for (const edge of [x, x + w - 2]) {
    marks.rectangle(pen, { x: edge, y: AXIS_HEIGHT - 12, w: 2, h: 10 }, theme.ink);
  }
  if (w > 60)
    marks.tag(pen, { x: x + w / 2 - 18, y: AXIS_HEIGHT - 14, w, h: 0 }, "waits", theme.ink, theme);
}

/** Returns the box of the playhead's label, if the playhead is in view. */
function paintPlayhead(pen: Pen, frame: Frame, time: number, theme: Theme): Box | null {
  if (time < frame.start || time > frame.end) return null;
  const x = frame.x(time);
  const label = frame.layout.clock.present(time);
  marks.rectangle(pen, { x: x - 1, y: 12, w: 2, h: frame.height }, theme.ink);
  pen.font = `600 12px ${theme.font}`;
  const w = pen.measureText(label).width + 14;
  const box = { x: Math.min(x - w / 2, frame.width - w), y: 2, w, h: 19 };
  marks.body(pen, box, theme.ink);
  pen.fillStyle = theme.surface;
  pen.fillText(label, box.x + 7, 12);
  return box;
}

export function paintOverlay(pen: Pen, frame: Frame, overlay: Overlay, theme: Theme): void {
  const { time } = overlay;
  const job = overlay.jobs.get(overlay.selected ?? -1);
  if (time !== null) frame.within(pen, frame.plot, () => dimFuture(pen, frame, time, theme));
  frame.within(pen, frame.plot, () => {
    paintClosures(pen, frame, theme);
    paintJobs(pen, frame, overlay, theme);
    paintReservations(pen, frame, overlay, theme);
    for (const booked of frame.booked) paintBookingLabel(pen, frame, booked, theme);
  });
  if (job) frame.within(pen, { ...frame.plot, y: 0 }, () => paintWait(pen, frame, job, theme));
  paintTimes(pen, frame, time === null ? null : paintPlayhead(pen, frame, time, theme), theme);
}
