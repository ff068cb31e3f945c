// A table that becomes a list on a narrow screen, where each cell is shown with its heading.
import { type Child, h } from "../dom";

export function listing(label: string, headings: string[], rows: HTMLElement[]): HTMLElement {
  const head = h("tr", {}, ...headings.map((text) => h("th", { scope: "col" }, text)));
  const parts = [h("thead", {}, head), h("tbody", {}, ...rows)];
  return h("table", { class: "listing", "aria-label": label }, ...parts);
}

/** The first cell names the row. */
export function row(headings: string[], ...[name, ...facts]: Child[][]): HTMLElement {
  const cells = facts.map((parts, index) =>
    h("td", { "data-heading": headings[index + 1] ?? "" }, h("div", {}, ...parts)),
  );
  return h("tr", {}, h("td", {}, ...(name ?? [])), ...cells);
}

/** A line under a row, across all its columns. */
export const remark = (headings: string[], ...children: Child[]): HTMLElement =>
  h("tr", { class: "remark" }, h("td", { colspan: headings.length }, ...children));
