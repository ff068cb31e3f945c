// What `rota nodes` prints: its table, and its notes on the nodes that need a word.

import type { LiveNode } from "../api";
import { card, h } from "../dom";
import type { Cluster, Panel } from "./cluster";
import { listing, row } from "./listing";
import { patch } from "./patch";

const HEADINGS = ["Node", "State", "Free GPUs", "Free CPUs", "Free memory"];
const PAUSED = "No job starts for now: the server's disk is full.";

function notesOn({ state, note, remarks }: LiveNode, { date }: Cluster): string[] {
  const written = remarks.map((phrases) =>
    phrases.map((phrase) => (typeof phrase === "number" ? date(phrase) : phrase)).join(""),
  );
  return [...(state === "down" ? ["down"] : []), ...(note ? [note] : []), ...written];
}

export function notices(): Panel {
  const list = h("ul");
  const element = card("Notices", "notices", list);
  const show = (cluster: Cluster) => {
    const lines = cluster.nodes.flatMap((node) =>
      notesOn(node, cluster).map((text) => h("li", {}, h("strong", {}, node.name), `: ${text}`)),
    );
    if (cluster.is_paused) lines.unshift(h("li", { class: "bad" }, PAUSED));
    element.hidden = lines.length === 0;
    patch(list, ...lines);
  };
  return { element, show };
}

export function nodes(): Panel {
  const table = h("div");
  const element = card("Nodes", "", table);
  const line = ({ name, state, free }: LiveNode) =>
    row(HEADINGS, [h("strong", {}, name)], ...[state, ...free].map((text) => [text]));
  const show = (cluster: Cluster) => {
    element.hidden = cluster.nodes.length === 0;
    patch(table, listing("Nodes", HEADINGS, cluster.nodes.map(line)));
  };
  return { element, show };
}
