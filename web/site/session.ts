// Keeps the open work in the tab's own storage, so that a reload does not lose it.
import { currentWork, openWork, type Shared } from "./links";
import { state } from "./store";
import { attempt, task } from "./tasks";

const STORAGE_KEY = "rota.work";

interface SavedWork {
  address: string;
  work: Shared;
}

/** Returns whether the work was saved: storage may be off, and a long trace does not fit. */
function save(): boolean {
  const { scenario, origin } = state;
  const work = { ...currentWork(), origin: origin === scenario ? undefined : origin };
  try {
    sessionStorage.removeItem(STORAGE_KEY);
    sessionStorage.setItem(
      STORAGE_KEY,
      JSON.stringify({ address: location.href, work } satisfies SavedWork),
    );
    return true;
  } catch {
    return false;
  }
}

/** Also removes the saved work, so that work which cannot be opened is not tried for ever. */
function takeSaved(): SavedWork | null {
  try {
    const text = sessionStorage.getItem(STORAGE_KEY);
    sessionStorage.removeItem(STORAGE_KEY);
    return JSON.parse(text ?? "null");
  } catch {
    return null;
  }
}

export function saveWorkOnExit(): void {
  // Phones may close a page with no `beforeunload`.
  addEventListener("pagehide", () => state.overview && save());
  addEventListener("beforeunload", (event) => {
    const changed = state.scenario !== state.origin || state.rules !== null;
    if (changed && !save()) event.preventDefault();
  });
}

/** Returns whether there was work to go on with. A link that is followed afresh starts afresh. */
export async function restoreWork(): Promise<boolean> {
  const [arrival] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
  const saved = takeSaved();
  if (arrival?.type === "navigate" || saved?.address !== location.href) return false;
  await attempt("Your work could not be restored.", () =>
    task("Restoring your work", () => openWork(saved.work)),
  );
  return state.overview !== null;
}
