// One answer of the server, with what the views look up in it.
import type { GpuState, Job, Live, LiveNode } from "../api";
import { type Clock, wallClock } from "../timeline/clock";
import { swatch } from "../timeline/legend";

export interface Cluster extends Live {
  clock: Clock;
  jobs: Map<number, Job>;
  /** Writes a time that counts from the epoch, as those of nodes and bookings do. */
  date(seconds: number): string;
}

/** A part of the page. It is built once, and `show` is called with every answer. */
export interface Panel {
  element: HTMLElement;
  show(cluster: Cluster): void;
}

export function clusterOf(live: Live): Cluster {
  const jobs = new Map(live.timeline.jobs.map((job) => [job.id, job]));
  const clock = wallClock(live.origin, live.now);
  return { ...live, jobs, clock, date: (seconds) => clock.at(seconds - live.origin) };
}

/** Each state has a shape of its own, so that colour is never needed. */
export const STATES: Record<GpuState, { word: string; shape: string }> = {
  free: { word: "free", shape: "○" },
  busy: { word: "busy", shape: "●" },
  outside: { word: "used outside Rota", shape: "◐" },
  unavailable: { word: "unavailable", shape: "■" },
  reserved: { word: "reserved", shape: "◆" },
  unhealthy: { word: "unhealthy", shape: "▲" },
};

export const nodeOf = (card: string, { nodes }: Live): LiveNode | undefined =>
  nodes.find(({ name }) => card.startsWith(`${name}:`));

export function swatchOf(user: string, { timeline }: Live): HTMLElement | false {
  const colour = timeline.users.indexOf(user);
  return colour >= 0 && swatch(colour);
}

export const dotted = (...parts: (string | false | null | undefined)[]): string =>
  parts.filter(Boolean).join(" · ");
