// The cluster in one line.
import type { GpuState, LiveCard, LiveNode } from "../api";
import { type Child, h } from "../dom";
import { count, plural } from "../format";
import { type Cluster, type Panel, STATES } from "./cluster";
import { patch } from "./patch";

export function headline({ gpus, nodes, origin, now }: Cluster): string {
  if (nodes.length === 0) return "No nodes yet";
  if (gpus.length > 0) {
    const free = gpus.filter(({ state }) => state === "free");
    return `${count(free.length)} of ${plural(gpus.length, "GPU")} free`;
  }
  const isOpen = ({ state, desk }: LiveNode) =>
    state === "up" && !(desk && desk.from <= origin + now);
  const free = nodes.filter(isOpen).reduce((sum, node) => sum + node.cpus_free, 0);
  const all = nodes.reduce((sum, node) => sum + node.cpus, 0);
  return `${count(free)} of ${plural(all, "CPU")} free`;
}

function details({ gpus, nodes, running, waiting_count, bookings }: Cluster): Child[] {
  const parts = [`${plural(running.length, "job")} running`, `${count(waiting_count)} waiting`];
  const note = (amount: number, noun: string, what: string) =>
    amount > 0 && parts.push(`${plural(amount, noun)} ${what}`);
  const cards = (holds: (gpu: LiveCard) => boolean, what: string) =>
    note(gpus.filter(holds).length, "GPU", what);
  for (const state of ["unhealthy", "unavailable", "reserved"] satisfies GpuState[]) {
    cards((gpu) => gpu.state === state, STATES[state].word);
  }
  // A card that a job holds is `busy`, whatever else is on it.
  cards(({ outside }) => outside.length > 0, STATES.outside.word);
  cards(({ idle }) => idle, "held but idle");
  const booked = bookings.filter(({ active }) => active).flatMap(({ cards }) => cards);
  note(booked.length, "GPU", "booked now");
  note(nodes.filter((node) => node.state !== "up").length, "node", "not up");
  note(nodes.filter((node) => node.note !== null).length, "node", "with a warning");
  // A line breaks only between the parts.
  return parts.flatMap((part, index) => [index > 0 && " · ", h("span", {}, part)]);
}

export function summary(): Panel {
  const element = h("section", { class: "summary", "aria-label": "Summary" });
  const show = (cluster: Cluster) =>
    patch(element, h("h1", {}, headline(cluster)), h("p", { class: "muted" }, ...details(cluster)));
  return { element, show };
}
