// Makes the glossary's terms into buttons, which show their meaning on a click, a tap or a key.
import "./styles/terms.css";
import { type Child, disclosure, fill, h } from "./dom";
import { GLOSSARY, type Term } from "./glossary";

const MARGIN_PX = 8;
const IN_TEXT = GLOSSARY.filter(({ forms }) => forms);
const ANY_FORM = new RegExp(
  `(?<![\\w-])(?:${IN_TEXT.map(({ forms }) => `(${forms?.source})`).join("|")})(?![\\w-])`,
  "gi",
);

const box = h("div", { class: "card definition", popover: "auto", role: "note" });
let opener: HTMLElement | undefined;

function definitions(terms: Term[]): HTMLElement {
  const entries = terms.flatMap(({ name, meaning, values = {} }) => [
    h("dt", {}, name),
    h("dd", {}, meaning),
    ...Object.entries(values).map(([word, meaning]) =>
      h("dd", {}, h("code", {}, word), ` ${meaning}`),
    ),
  ]);
  return h("dl", { class: "definitions" }, ...entries);
}

/** Below the term, or above it if the window ends too soon. */
function showBeside(term: HTMLElement): void {
  box.showPopover();
  const { left, top, bottom } = term.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  const { offsetWidth: width, offsetHeight: height } = box;
  const above = bottom + height + MARGIN_PX > clientHeight && top > height + MARGIN_PX;
  box.style.top = `${scrollY + (above ? top - height - MARGIN_PX / 2 : bottom + MARGIN_PX / 2)}px`;
  box.style.left = `${scrollX + Math.max(MARGIN_PX, Math.min(left, clientWidth - width - MARGIN_PX))}px`;
}

function defining(terms: Term[], className: string, ...label: Child[]): HTMLElement {
  const title = terms.length === 1 && (terms[0]?.meaning ?? false);
  const element = h("button", { type: "button", class: className, title }, ...label);
  // As the box's own button, it closes the box on a second press.
  element.popoverTargetElement = box;
  element.addEventListener("click", (event) => {
    if (opener === element && box.matches(":popover-open")) return;
    event.preventDefault();
    opener = element;
    fill(box, definitions(terms));
    if (!box.isConnected) document.body.append(box);
    showBeside(element);
  });
  // The page has its own use for Escape, which would keep the box open.
  element.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && box.matches(":popover-open")) event.stopPropagation();
  });
  return element;
}

/** A question mark that explains `terms`. It is read out as "Explain" and `subject`. */
export function help(subject: string, terms: Term[]): HTMLElement {
  return defining(terms, "help", h("span", {}, `Explain ${subject}`));
}

/** `text`, with the first use of each term made a button. Terms in `seen` stay plain. */
export function explained(text: string, seen = new Set<Term>()): Child[] {
  const whole = GLOSSARY.find(({ name }) => name === text);
  if (whole) return [defining([whole], "term", text)];
  const parts: Child[] = [];
  let end = 0;
  for (const { index, 0: word, ...match } of text.matchAll(ANY_FORM)) {
    const term = IN_TEXT.find((_, nth) => match[nth + 1]);
    if (!term || seen.has(term)) continue;
    seen.add(term);
    parts.push(text.slice(end, index), defining([term], "term", word));
    end = index + word.length;
  }
  return [...parts, text.slice(end)];
}

/** A lesson's text. A blank line parts paragraphs, and code is indented or between backquotes. */
export function prose(text: string): HTMLElement[] {
  const seen = new Set<Term>();
  const blocks = text.split(/\n(?:[ \t]*\n)+/).filter((block) => block.trim());
  return blocks.map((block) => {
    const lines = block.replace(/^\n+/, "").trimEnd().split("\n");
    if (lines.every((line) => line.startsWith("    ")))
      return h("pre", {}, lines.map((line) => line.slice(4)).join("\n"));
    const parts = block.trim().split(/`([^`]+)`/);
    const inline = (part: string, nth: number) =>
      nth % 2 ? [h("code", {}, part)] : explained(part, seen);
    return h("p", {}, ...parts.flatMap(inline));
  });
}

export function glossary(): HTMLElement {
  const sorted = GLOSSARY.toSorted((a, b) => a.name.localeCompare(b.name, "en"));
  const element = disclosure("Glossary");
  element.addEventListener("toggle", () => element.append(definitions(sorted)), { once: true });
  return element;
}
