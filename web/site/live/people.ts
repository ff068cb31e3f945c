// What each person runs and waits for, and how much of their limits that takes.

import type { Allowance, PersonView } from "../api";
import { button, card, h } from "../dom";
import { count } from "../format";
import { type Cluster, type Panel, swatchOf } from "./cluster";
import { listing, row } from "./listing";
import { patch } from "./patch";

const HEADINGS = ["Person", "Running", "Waiting", "GPUs", "Limits"];

function allowance({ scope, is_total, used, max, text }: Allowance): HTMLElement {
  const where = scope === "cluster" ? "the lab" : scope;
  const whose = is_total ? `for all of ${where}` : `in ${where}`;
  const meter = h("meter", { value: used, max, "aria-label": `${text} ${whose}` });
  const isReached = used >= max;
  const note = h("small", {}, ` ${whose}${isReached ? ", reached" : ""}`);
  return h(
    "p",
    { class: isReached ? "allowance reached" : "allowance" },
    meter,
    h("span", {}, text, note),
  );
}

export function people(showJobsOf: (user: string) => void): Panel {
  const table = h("div");
  const element = card("People", "", table);
  const line = ({ name, running, waiting, gpus, limits }: PersonView, cluster: Cluster) => {
    const opener = button(name, () => showJobsOf(name), {
      class: "link",
      title: `Show ${name}'s jobs`,
    });
    return row(
      HEADINGS,
      [swatchOf(name, cluster), opener],
      ...[running, waiting, gpus].map((figure) => [count(figure)]),
      limits.length > 0 ? limits.map(allowance) : ["none"],
    );
  };
  const show = (cluster: Cluster) => {
    element.hidden = cluster.people.length === 0;
    patch(
      table,
      listing(
        "People",
        HEADINGS,
        cluster.people.map((person) => line(person, cluster)),
      ),
    );
  };
  return { element, show };
}
