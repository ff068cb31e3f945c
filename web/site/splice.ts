// The difference between two texts as one replaced stretch, which keeps Undo small for a large text.

export interface Splice {
  from: number;
  to: number;
  text: string;
}

export function spliceBetween(before: string, after: string): Splice {
  const shorter = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < shorter && before.charCodeAt(head) === after.charCodeAt(head)) head++;
  while (tail < shorter - head && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  return { from: head, to: before.length - tail, text: after.slice(head, after.length - tail) };
}

export const spliced = (original: string, { from, to, text }: Splice) =>
  original.slice(0, from) + text + original.slice(to);

/** The lengths of the text around a change by which it is found again, in the order tried. */
const CONTEXTS = [16, 64, 256, 4];

/** Makes the change from `base` to `changed` in `typed` too. Null if its place is gone from there. */
export function merge(base: string, changed: string, typed: string): string | null {
  if (base === changed) return typed;
  const change = spliceBetween(base, changed);
  const typing = spliceBetween(base, typed);
  const shifted = (by: number) =>
    spliced(typed, { ...change, from: change.from + by, to: change.to + by });
  if (change.to < typing.from) return shifted(0);
  if (change.from >= typing.to) return shifted(typed.length - base.length);
  for (const context of CONTEXTS) {
    const start = Math.max(0, change.from - context);
    const around = base.slice(start, change.to + context);
    const unique = (text: string) =>
      text.includes(around) && text.indexOf(around) === text.lastIndexOf(around);
    if (unique(base) && unique(typed)) return shifted(typed.indexOf(around) - start);
  }
  const middle = halfway(base, change);
  const partly = middle === null ? null : merge(base, middle, typed);
  return middle === null || partly === null ? null : merge(middle, changed, partly);
}

/** For a change that adds or removes text at two places, the text with only the first done. */
function halfway(base: string, { from, to, text }: Splice): string | null {
  const old = base.slice(from, to);
  const [added, removed] = [text.indexOf(old), old.indexOf(text)];
  if (added > 0) return spliced(base, { from, to: from, text: text.slice(0, added) });
  return removed > 0 ? spliced(base, { from, to: from + removed, text: "" }) : null;
}
