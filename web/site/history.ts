// Gives each view and document an entry in the browser's history, for Back, Forward and reloads.
import { state, update, VIEWS, type View, watch } from "./store";

export interface Place {
  view: View;
  /** The document's key. */
  key: string;
  /** The file of the course that the tab follows. */
  course: string | null;
}

const bareAddress = () => location.pathname + location.search;
const here = (): Place => ({ view: state.view, key: state.key, course: state.course });

/** Null for an entry that is new, such as a link that has just been followed. */
export function entryPlace(): Place | null {
  const { view, key, course = null } = history.state ?? {};
  return VIEWS.includes(view) && typeof key === "string" && key ? { view, key, course } : null;
}

export function go(view: View): void {
  if (view !== state.view) history.pushState({ ...here(), view }, "", bareAddress());
  update({ view, playing: false });
}

/** Once other work is open, the address should not claim otherwise. */
export function forgetLink(): void {
  if (location.hash) history.replaceState(here(), "", bareAddress());
}

/** Calls `openAddress` when the entry or its address names other work than what is open. */
export function followHistory(openAddress: () => void): void {
  watch(["view", "key", "course"], () => {
    if (!state.key) return;
    const entry = entryPlace();
    if (entry && entry.key !== state.key) history.pushState(here(), "", bareAddress());
    else history.replaceState(here(), "");
  });
  addEventListener("popstate", () => {
    const entry = entryPlace();
    if (entry?.key === state.key && !state.busy)
      update({ view: entry.view, course: entry.course, playing: false });
    else openAddress();
  });
}
