// One answer of the server, with what the views look up in it.
import type { GpuView, Job, Live } from "../api";
import { type Clock, wallClock } from "../timeline/clock";

export interface Cluster extends Live {
  clock: Clock;
  jobs: Map<number, Job>;
}

/** A part of the page. It is built once, and `show` is called with every answer. */
export interface Panel {
  element: HTMLElement;
  show(cluster: Cluster): void;
}

/** A card on a node that is not up cannot be given, whatever its own state. */
function gpusWithNotes({ gpus, nodes, timeline }: Live): GpuView[] {
  const absent = new Map(
    nodes.filter(({ state }) => state !== "up").map((node) => [node.name, node]),
  );
  const hosts = new Map(timeline.lanes.map((lane) => [lane.label, absent.get(lane.node)]));
  return gpus.map((gpu) => {
    const host = hosts.get(gpu.id);
    return host && !gpu.note ? { ...gpu, note: `${host.name} is ${host.state}` } : gpu;
  });
}

export function clusterOf(live: Live): Cluster {
  const jobs = new Map(live.timeline.jobs.map((job) => [job.id, job]));
  return { ...live, gpus: gpusWithNotes(live), jobs, clock: wallClock(live.origin, live.now) };
}

/** Each condition has a shape of its own, so that colour is never needed. */
export const CONDITIONS = {
  free: { word: "free", shape: "○" },
  busy: { word: "busy", shape: "●" },
  outside: { word: "used outside Rota", shape: "◐" },
  unavailable: { word: "unavailable", shape: "■" },
  unhealthy: { word: "unhealthy", shape: "▲" },
};

export type Condition = keyof typeof CONDITIONS;

/** A card that nobody uses is still not free if it cannot be given, as on a drained node. */
export const conditionOf = ({ state, note }: GpuView): Condition =>
  state === "free" && note ? "unavailable" : state;
