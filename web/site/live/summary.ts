// The cluster in one line.
import { type Child, h, refresh } from "../dom";
import { count, plural } from "../format";
import { type Cluster, CONDITIONS, type Condition, conditionOf, type Panel } from "./cluster";

function headline({ gpus, nodes }: Cluster): string {
  if (nodes.length === 0) return "No nodes yet";
  if (gpus.length > 0) {
    const free = gpus.filter((gpu) => conditionOf(gpu) === "free");
    return `${count(free.length)} of ${plural(gpus.length, "GPU")} free`;
  }
  const total = (key: "cpus" | "cpus_free") => nodes.reduce((sum, node) => sum + node[key], 0);
  return `${count(total("cpus_free"))} of ${plural(total("cpus"), "CPU")} free`;
}

function details({ gpus, nodes, timeline, waiting_count, bookings }: Cluster): Child[] {
  const running = timeline.jobs.filter((job) => job.state === "running");
  const parts = [`${plural(running.length, "job")} running`, `${count(waiting_count)} waiting`];
  const note = (amount: number, noun: string, what: string) =>
    amount > 0 && parts.push(`${plural(amount, noun)} ${what}`);
  for (const condition of ["unhealthy", "outside", "unavailable"] satisfies Condition[]) {
    const cards = gpus.filter((gpu) => conditionOf(gpu) === condition);
    note(cards.length, "GPU", CONDITIONS[condition].word);
  }
  note(gpus.filter((gpu) => gpu.idle).length, "GPU", "held but idle");
  const booked = bookings.filter(({ active }) => active).flatMap(({ cards }) => cards);
  note(booked.length, "GPU", "booked now");
  note(nodes.filter((node) => node.state !== "up").length, "node", "not up");
  // A line breaks only between the parts.
  return parts.flatMap((part, index) => [index > 0 && " · ", h("span", {}, part)]);
}

export function summary(): Panel {
  const element = h("section", { class: "summary", "aria-label": "Summary" });
  const show = (cluster: Cluster) => {
    document.title = `${headline(cluster)} · Rota live`;
    refresh(
      element,
      h("h1", {}, headline(cluster)),
      h("p", { class: "muted" }, ...details(cluster)),
    );
  };
  return { element, show };
}
