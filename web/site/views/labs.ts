// The labs that this browser keeps, from the one last used.
import { button, type Child, card, fill, h, table } from "../dom";
import { count } from "../format";
import { resume } from "../scenario";
import { labs, removeLab } from "../session";
import type { Summary } from "../storage";
import { state, watch } from "../store";
import { attempt } from "../tasks";

function row({ key, title, jobs, changed, usedAt }: Summary, refresh: () => void): Child[] {
  const name = title ?? "Untitled scenario";
  const reopen = async () => {
    if (!(await resume(key))) throw new Error("It was removed in another tab.");
  };
  const remove = async () => {
    if (changed && !confirm(`Remove “${name}” and your changes to it for good?`)) return;
    await removeLab(key);
    refresh();
  };
  return [
    button(name, () => attempt("The lab did not open.", reopen), { class: "link" }),
    count(jobs),
    changed ? "yes" : "no",
    new Date(usedAt).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }),
    key === state.key
      ? "open now"
      : button("Remove", () => attempt("The lab was not removed.", remove), { class: "link" }),
  ];
}

export function savedLabs(): HTMLElement {
  const list = h("div");
  const about =
    "This browser keeps each lab that you change, and the last ten that you only opened.";
  const element = card("Your labs", "", h("p", { class: "muted" }, about), list);
  const refresh = async () => {
    if (state.view !== "workloads") return;
    const rows = (await labs()).map((lab) => row(lab, refresh));
    element.hidden = rows.length === 0;
    fill(list, table("Your labs", ["Lab", "Jobs", "Changed", "Last used", ""], rows));
  };
  watch(["view", "key", "scenario"], refresh);
  return element;
}
