// The nodes that are not up, and why.

import type { NodeView } from "../api";
import { card, h, refresh } from "../dom";
import { plural } from "../format";
import type { Cluster, Panel } from "./cluster";

function line({ name, state, reason, note, gpus, cpus }: NodeView): HTMLElement {
  const why = [...new Set([reason, note])].filter(Boolean).join("; ");
  const size = h("small", {}, `(${plural(gpus, "GPU")}, ${plural(cpus, "CPU")})`);
  return h("li", {}, h("strong", {}, name), ` is ${state}`, why && `: ${why}`, " ", size);
}

export function nodes(): Panel {
  const list = h("ul");
  const element = card("Nodes that are not up", "absent", list);
  const show = (cluster: Cluster) => {
    const absent = cluster.nodes.filter((node) => node.state !== "up");
    element.hidden = absent.length === 0;
    refresh(list, ...absent.map(line));
  };
  return { element, show };
}
