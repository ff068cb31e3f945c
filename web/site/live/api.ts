// The shape of live.json. Times are seconds since `origin`, which moves from answer to answer.
import type { Timeline } from "../api";

/** A process on a card that Rota did not give it. */
export interface Outsider {
  pid: number;
  user: string | null;
  vram_mib: number | null;
  /** The job that it belongs to, if any. */
  job: number | null;
}

export interface Gpu {
  /** The label of its lane. */
  id: string;
  type: string;
  vram_mib: number;
  state: "free" | "busy" | "outside" | "unhealthy";
  jobs: number[];
  outside: Outsider[];
  owner: string | null;
  simulated: boolean;
  /** Why it cannot be given to a job. */
  note: string | null;
  used_mib: number | null;
  /** From 0 to 100. */
  utilisation: number | null;
  shared: boolean;
  /** Held by a job that does not use it. */
  idle: boolean;
}

export interface Host {
  name: string;
  state: "up" | "silent" | "down" | "drained";
  simulated: boolean;
  reason: string | null;
  note: string | null;
  gpus: number;
  gpus_free: number;
  cpus: number;
  cpus_free: number;
}

export interface Queued {
  id: number;
  label: string;
  name: string;
  user: string;
  asks: string;
  reason: string;
  /** More than 1 for the tasks of an array. */
  count: number;
  /** When it is expected to start, going by time limits. */
  start: number | null;
  /** Going by past runs, if it has no `start`. */
  likely_start?: number;
}

export interface Live {
  /** Time 0, in seconds since the epoch. */
  origin: number;
  now: number;
  /** The past day and the expected future. Its last instant is its right edge. */
  timeline: Timeline;
  gpus: Gpu[];
  nodes: Host[];
  /** In the order of their turns. At most 200. */
  waiting: Queued[];
  waiting_count: number;
}
