// CodeMirror, set up for TOML or Lua with one fault marked at its line.
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import { lua } from "@codemirror/legacy-modes/mode/lua";
import { toml } from "@codemirror/legacy-modes/mode/toml";
import {
  Annotation,
  EditorState,
  type Extension,
  StateEffect,
  StateField,
} from "@codemirror/state";
import { Decoration, type DecorationSet, EditorView, keymap, lineNumbers } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";

// The stock mode loses its place at a heading with brackets inside, as `[nodes."ws[1-2]"]`.
const tomlLanguage = StreamLanguage.define({
  ...toml,
  token: (stream, state) =>
    stream.sol() && stream.match(/^\[[\w.-]+".*"\]/) ? "atom" : toml.token(stream, state),
});

export type Language = "toml" | "lua";

const fromPage = Annotation.define<boolean>();
const setFault = StateEffect.define<DecorationSet>();

const fault = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update: (marked, { effects, changes }) =>
    effects.find((effect) => effect.is(setFault))?.value ?? marked.map(changes),
  provide: (field) => EditorView.decorations.from(field),
});

export class Code {
  private readonly view: EditorView;
  private readonly extensions: Extension;

  constructor(parent: HTMLElement, label: string, typed: () => void, language: Language) {
    this.extensions = [
      lineNumbers(),
      history(),
      keymap.of([...defaultKeymap, ...historyKeymap]),
      language === "lua" ? StreamLanguage.define(lua) : tomlLanguage,
      syntaxHighlighting(classHighlighter),
      fault,
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": label }),
      EditorView.updateListener.of(({ docChanged, transactions }) => {
        if (docChanged && !transactions.some((change) => change.annotation(fromPage))) typed();
      }),
    ];
    this.view = new EditorView({ parent, extensions: this.extensions });
  }

  /** Shows `text` with nothing to undo. */
  restart(text: string): void {
    this.view.setState(EditorState.create({ doc: text, extensions: this.extensions }));
  }

  text(): string {
    return this.view.state.doc.toString();
  }

  /** Changes only from the first difference on, so that the scroll position holds. */
  replace(text: string): void {
    const old = this.text();
    let from = 0;
    while (from < old.length && old[from] === text[from]) from++;
    const changes = { from, to: old.length, insert: text.slice(from) };
    this.view.dispatch({ changes, annotations: fromPage.of(true) });
  }

  mark(line: number | null, message: string): void {
    const { doc } = this.view.state;
    const mark = Decoration.line({ class: "fault", attributes: { "data-fault": message } });
    const ranges =
      line === null ? [] : [mark.range(doc.line(Math.max(1, Math.min(line, doc.lines))).from)];
    this.view.dispatch({ effects: setFault.of(Decoration.set(ranges)) });
  }
}
