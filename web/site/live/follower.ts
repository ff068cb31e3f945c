// Keeps the view on the present until the person pans or zooms, and from then on where they put it.

import type { Live } from "../api";
import { Viewport } from "../timeline/viewport";

/** How far the view reaches to either side of the present, in seconds. */
const MIN_REACH = 600;
const MAX_REACH = 6 * 3600;

const edgeOf = ({ timeline, now }: Live) => Math.max(timeline.instants.at(-1) ?? 0, now);

/** A reach that holds every run and the bookings and closures that begin soon, so that a few short jobs are not lost in an empty day. */
function reachOf({ timeline, closed, now }: Live): number {
  let reach = 0;
  for (const { runs, limit } of timeline.jobs) {
    for (const { start, end } of runs) {
      reach = Math.max(reach, Math.abs(now - start), limit === null ? 0 : end - now);
    }
  }
  const booked = timeline.bookings.flatMap(({ times }) => times);
  for (const [from, until] of [...booked, ...closed.map((it) => [it.from, it.until] as const)]) {
    if (from > now && from < now + MAX_REACH) reach = Math.max(reach, until - now);
  }
  return timeline.jobs.length === 0
    ? MAX_REACH
    : Math.min(Math.max(reach * 1.05, MIN_REACH), MAX_REACH);
}

export class Follower {
  readonly viewport = new Viewport();
  private live: Live | null = null;
  private following = true;

  constructor() {
    this.viewport.onChange(() => {
      this.following = false;
    });
  }

  advance(live: Live): void {
    const { following } = this;
    this.viewport.slide(live.origin - (this.live ?? live).origin, edgeOf(live));
    this.live = live;
    if (following) this.follow();
  }

  follow(): void {
    if (!this.live) return;
    const reach = reachOf(this.live);
    const start = Math.max(this.live.now - reach, 0);
    this.viewport.show(start, Math.min(this.live.now + reach, edgeOf(this.live)) - start);
    this.following = true;
  }
}
