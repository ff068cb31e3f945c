// Where each lane and bar lies, in pixels downward and seconds across.
import type { Booking, Job, Lane, Run, Timeline } from "../api";
import { type Clock, ELAPSED } from "./clock";

export const AXIS_HEIGHT = 36;
const FITTING_HEIGHT = 400;
const LANE_HEIGHT = { least: 3, readable: 24, most: 54 };

export interface Bar {
  job: Job;
  run: Run;
  borrowed: boolean;
  /** Whether the run is only a forecast. */
  expected: boolean;
  /** `top` and `height` are fractions of the lane. */
  top: number;
  height: number;
}

/** When and why a lane takes no jobs. */
export interface Closure {
  from: number;
  until: number;
  text: string;
  /** Whether something is broken. */
  fault: boolean;
}

/** What a running cluster has, and a simulation does not. */
export interface Reality {
  clock: Clock;
  isExpected(job: Job, run: Run): boolean;
  /** By lane label. */
  closures: Map<string, Closure[]>;
}

export interface Row {
  lane: Lane;
  closures: Closure[];
  top: number;
  height: number;
  /** Sorted by start. */
  bars: Bar[];
}

/** A booking on lanes that lie together. */
export interface Block {
  booking: Booking;
  first: Row;
  last: Row;
}

export interface Layout {
  clock: Clock;
  rows: Row[];
  blocks: Block[];
  height: number;
  /** Whether lanes had to be too thin for their labels to fit. */
  crowded: boolean;
}

/** Jobs that share a card overlap in time, so each such group divides the lane's height. */
function divideShared(bars: Bar[]): void {
  let group: Bar[] = [];
  let tracks: number[] = [];
  let groupEnd = 0;
  const close = () => {
    for (const bar of group) {
      bar.height = 1 / tracks.length;
      bar.top *= bar.height;
    }
    [group, tracks] = [[], []];
  };
  for (const bar of bars) {
    if (bar.run.start >= groupEnd) close();
    const free = tracks.findIndex((end) => end <= bar.run.start);
    bar.top = free < 0 ? tracks.length : free;
    tracks[bar.top] = bar.run.end;
    groupEnd = Math.max(groupEnd, bar.run.end);
    group.push(bar);
  }
  close();
}

export function fractionOf(lane: Lane, [, first, count]: Run["at"][number]) {
  return { top: first / lane.slots, height: count / lane.slots };
}

function addBars(rows: Row[], job: Job, reality?: Reality): void {
  for (const run of job.runs) {
    const expected = reality?.isExpected(job, run) ?? false;
    for (const stretch of run.at) {
      const row = rows[stretch[0]];
      const borrowed = run.borrowed.includes(stretch[0]);
      row?.bars.push({ job, run, borrowed, expected, ...fractionOf(row.lane, stretch) });
    }
  }
}

function blocksOf(booking: Booking, rows: Row[]): Block[] {
  const blocks: Block[] = [];
  for (const lane of booking.lanes) {
    const [row, block] = [rows[lane], blocks.at(-1)];
    if (!row) continue;
    if (block && block.last === rows[lane - 1]) block.last = row;
    else blocks.push({ booking, first: row, last: row });
  }
  return blocks;
}

export function layOut(
  { lanes, jobs, bookings }: Timeline,
  tall: boolean,
  reality?: Reality,
): Layout {
  const onlyCpus = lanes.every((lane) => lane.kind === "cpus");
  const weight = (lane: Lane) => Math.min(Math.ceil(lane.slots / 8), onlyCpus ? 8 : 2) || 1;
  const fitting = Math.floor(FITTING_HEIGHT / lanes.reduce((sum, lane) => sum + weight(lane), 0));
  const least = tall ? LANE_HEIGHT.readable : LANE_HEIGHT.least;
  const unit = Math.min(Math.max(fitting, least), LANE_HEIGHT.most);
  let height = 0;
  const rows = lanes.map((lane): Row => {
    const closures = reality?.closures.get(lane.label) ?? [];
    const row = { lane, closures, top: height, height: unit * weight(lane), bars: [] };
    height += row.height;
    return row;
  });
  for (const job of jobs) addBars(rows, job, reality);
  for (const { lane, bars } of rows) {
    bars.sort((a, b) => a.run.start - b.run.start || a.run.end - b.run.end);
    if (lane.kind === "card") divideShared(bars);
  }
  return {
    clock: reality?.clock ?? ELAPSED,
    rows,
    blocks: bookings.flatMap((booking) => blocksOf(booking, rows)),
    height,
    crowded: fitting < LANE_HEIGHT.readable,
  };
}
