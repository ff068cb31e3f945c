// Gives each view an entry in the browser's history, so that Back and Forward move among them.
import { state, update, VIEWS, type View, watch } from "./store";

/** The fragment of the link that the open work came from, if any. */
let source = location.hash;

const bareAddress = () => location.pathname + location.search;
const stamp = () => history.replaceState({ view: state.view }, "");

export function go(view: View): void {
  if (view !== state.view) {
    stamp();
    history.pushState({ view }, "", bareAddress());
  }
  update({ view, playing: false });
}

/** Once other work is open, the address should not claim otherwise. */
export function forgetLink(): void {
  source = "";
  if (location.hash) history.pushState({ view: state.view }, "", bareAddress());
}

/** Calls `openAddress` when the address names other work than what is open. */
export function followHistory(openAddress: () => void): void {
  watch(["view"], stamp);
  addEventListener("popstate", (event) => {
    const view = VIEWS.find((view) => view === event.state?.view);
    // Opening the same link again would throw away what has been changed since.
    if (view && [source, ""].includes(location.hash)) return update({ view, playing: false });
    source = location.hash || source;
    openAddress();
  });
}
