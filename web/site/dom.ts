// Builds elements. Strings only ever become text nodes, so no data can become markup.

export type Child = Node | string | false | null | undefined;
type Attributes = Record<string, string | number | boolean | ((event: Event) => void)>;

const present = (children: Child[]) => children.filter((child): child is Node | string => !!child);

/** A function among the attributes listens for the event of that name. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/** Replaces the children. The focus passes to the new element with the same `data-key`. */
export function fill(parent: HTMLElement, ...children: Child[]): void {
  const focused = document.activeElement;
  const key = parent.contains(focused) && focused?.getAttribute("data-key");
  parent.replaceChildren(...present(children));
  if (!key) return;
  const heir = parent.querySelector<HTMLElement>(`[data-key="${CSS.escape(key)}"]`);
  heir?.focus({ preventScroll: true });
}

/** As `fill`, but leaves alone what would look the same, so that a selection in it survives. */
export function refresh(parent: HTMLElement, ...children: (Element | false)[]): void {
  const wanted = children.filter((child) => child !== false);
  wanted.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > wanted.length) parent.lastElementChild?.remove();
}

export const named = (label: string) => ({ "aria-label": label, title: label });

export function button(label: Child, click: () => void, attributes: Attributes = {}) {
  return h("button", { type: "button", click, ...attributes }, label);
}

/** Makes a double click on any button within `element` count as one click. */
export function singleClicks<E extends HTMLElement>(element: E): E {
  const ignoreRepeat = (event: MouseEvent) => {
    if (event.detail < 2 || !(event.target as Element).closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  element.addEventListener("click", ignoreRepeat, { capture: true });
  return element;
}

/** Scrolls no further than it takes to show `element`. */
export function reveal(element: Element): void {
  const still = matchMedia("(prefers-reduced-motion: reduce)").matches;
  element.scrollIntoView({ block: "nearest", behavior: still ? "instant" : "smooth" });
}

let fields = 0;

export function field(label: string, control: HTMLElement): HTMLElement {
  control.id ||= `field-${++fields}`;
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control);
}

export function input(attributes: Attributes = {}): HTMLInputElement {
  return h("input", {
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });
}

export function option(value: string, label = value): HTMLOptionElement {
  return h("option", { value }, label);
}

export function form(attributes: Attributes, act: () => void, ...children: Child[]) {
  const submit = (event: Event) => {
    event.preventDefault();
    act();
  };
  return h("form", { ...attributes, submit }, ...children);
}

export function card(title: string, className: string, ...children: Child[]): HTMLElement {
  const attributes = { class: `card ${className}`, "aria-label": title };
  return h("section", attributes, h("h2", {}, title), ...children);
}

export function disclosure(title: string, ...children: Child[]): HTMLDetailsElement {
  return h("details", { class: "card" }, h("summary", {}, title), ...children);
}

export function table(label: string, headings: string[], rows: Child[][]): HTMLElement {
  const head = h("tr", {}, ...headings.map((text) => h("th", { scope: "col" }, text)));
  const body = rows.map((cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell))));
  return h(
    "div",
    { class: "table" },
    h("table", { "aria-label": label }, h("thead", {}, head), h("tbody", {}, ...body)),
  );
}

export function paragraphs(text: string): HTMLElement[] {
  return text
    .trim()
    .split(/\n\s*\n/)
    .map((paragraph) => h("p", {}, paragraph));
}
