// A text that runs as it is typed. The editor itself is fetched when it is first opened.
import { disclosure, h } from "../dom";
import { runDraftsWith, setDraft } from "../drafts";
import { Failure } from "../engine";
import { type State, type Subject, state, watch } from "../store";
import { attempt, describe } from "../tasks";
import type { Code } from "./code";

/** Shows the subject's draft if it has one, and otherwise `read()`, which follows `keys`. */
export function editor(
  title: string,
  keys: (keyof State)[],
  read: () => string,
  apply: (text: string) => Promise<void>,
  subject: Subject = "scenario",
): HTMLDetailsElement {
  const host = h("div", { class: "editor" });
  const verdict = h("p", { class: "outcome bad", role: "status" });
  const element = disclosure(title, verdict, host);
  let code: Code | undefined;
  let loading: Promise<void> | undefined;
  /** The text that the page last got from the editor, or the editor from the page. */
  let exchanged: string | null = null;
  let shownKey = "";

  const typed = () => {
    exchanged = code?.text() ?? "";
    setDraft(subject, exchanged);
  };
  const sync = () => {
    const draft = state.drafts[subject];
    const fault = draft === undefined ? undefined : state.faults[subject];
    verdict.textContent = fault ? `${describe(fault)} — the last good run is still shown.` : "";
    if (!code || !element.open) return;
    const text = draft ?? read();
    // The editor's own undo must not reach into another document's text.
    if (shownKey !== state.key) code.restart(text);
    else if (text !== exchanged) code.replace(text);
    exchanged = text;
    shownKey = state.key;
    code.mark(fault instanceof Failure ? fault.line : null, fault?.message ?? "");
  };
  const load = async () => {
    const language = subject === "policy" ? "lua" : "toml";
    code = new (await import("./code")).Code(host, title, typed, language);
  };
  element.addEventListener("toggle", async () => {
    if (!code) loading ??= attempt("The editor did not load.", load);
    await loading;
    loading = undefined;
    sync();
  });
  runDraftsWith(subject, apply);
  watch([...keys, "key", "drafts", "faults"], sync);
  watch(["key"], () => {
    if (subject in state.drafts) element.open = true;
  });
  return element;
}
