// The run's metrics, and whatever was done, refused, or not as expected.
import type { ActionView, Overview } from "../api";
import { type Child, card, fill, h } from "../dom";
import { count, duration, METRICS } from "../format";
import { state, watch } from "../store";
import { explained } from "../terms";
import { forPage } from "../wording";

const MAX_LINES = 30;

export function actionText({ at, user, do: verb, jobs }: ActionView): string {
  const does = verb === "why" ? "asks about" : `${verb}s`;
  return `At ${duration(at)}, ${user} ${does} ${jobs.join(", ")}.`;
}

function list<T>(title: string, items: T[], line: (item: T) => Child[]): Child {
  if (items.length === 0) return null;
  const rest = items.length - MAX_LINES;
  const lines = items.slice(0, MAX_LINES).map((item) => h("li", {}, ...line(item)));
  const more = rest > 0 && h("li", {}, `and ${count(rest)} more`);
  return h(
    "div",
    {},
    h("h3", {}, title),
    h("ul", { class: "bullets", "aria-label": title }, ...lines, more),
  );
}

function report({ metrics, refused, actions, unmet }: Overview): Child[] {
  const figures = METRICS.map(([key, label, show]) =>
    h(
      "div",
      {},
      h("dt", {}, ...explained(label)),
      h("dd", { "data-metric": key }, show(metrics[key])),
    ),
  );
  return [
    h("dl", { class: "facts metrics" }, ...figures),
    list("Refused jobs", refused, ({ name, message }) => [
      h("strong", {}, name),
      `: ${forPage(message)}`,
    ]),
    list("Actions", actions, (action) => [
      `${actionText(action)} `,
      action.refusal && h("strong", { class: "bad" }, `Refused: ${forPage(action.refusal)}`),
      action.answer && h("span", { class: "muted" }, forPage(action.answer)),
    ]),
    list("Not as the scenario expects", unmet, (line) => [line]),
  ];
}

export function results(footer: HTMLElement): HTMLElement {
  const body = h("div", { class: "stack" });
  watch(["overview"], () => state.overview && fill(body, ...report(state.overview)));
  return card("Results", "results", body, footer);
}
