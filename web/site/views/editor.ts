// A text that runs as it is typed. The editor itself is fetched when it is first opened.
import { disclosure, h } from "../dom";
import { Failure, Stopped } from "../engine";
import { type State, watch } from "../store";
import { attempt, describe } from "../tasks";
import type { Code, Language } from "./code";

const TYPING_PAUSE_MS = 350;

export function editor(
  title: string,
  keys: (keyof State)[],
  read: () => string,
  apply: (text: string) => Promise<void>,
  language: Language = "toml",
): HTMLDetailsElement {
  const host = h("div", { class: "editor" });
  const verdict = h("p", { class: "outcome bad", role: "status" });
  const element = disclosure(title, verdict, host);
  let code: Code | undefined;
  let loading: Promise<void> | undefined;
  let timer = 0;
  /** The text that the page last got from the editor, or the editor from the page. */
  let exchanged: string | null = null;

  const mark = (error: unknown) => {
    verdict.textContent = error ? `${describe(error)} — the last good run is still shown.` : "";
    code?.mark(
      error instanceof Failure ? error.line : null,
      error instanceof Error ? error.message : "",
    );
  };
  const run = async () => {
    exchanged = code?.text() ?? "";
    try {
      await apply(exchanged);
      mark(null);
    } catch (error) {
      if (!(error instanceof Stopped)) mark(error);
    }
  };
  const typed = () => {
    clearTimeout(timer);
    timer = setTimeout(run, TYPING_PAUSE_MS);
  };
  const sync = () => {
    if (!code || !element.open || read() === exchanged) return;
    clearTimeout(timer);
    exchanged = read();
    code.replace(exchanged);
    mark(null);
  };
  const load = async () => {
    code = new (await import("./code")).Code(host, title, typed, language);
  };
  element.addEventListener("toggle", async () => {
    if (!code) loading ??= attempt("The editor did not load.", load);
    await loading;
    loading = undefined;
    sync();
  });
  watch(keys, sync);
  return element;
}
