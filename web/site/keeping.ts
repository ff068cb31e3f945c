// Keeps the open work in the tab's own storage, so that a reload does not lose it.
import { currentWork, openWork, type Shared } from "./links";
import { state } from "./store";
import { attempt, task } from "./tasks";

const STORAGE_KEY = "rota.work";

interface Kept {
  address: string;
  work: Shared;
}

/** Says whether it could: storage may be off, and a long trace does not fit. */
function save(): boolean {
  const { scenario, origin } = state;
  const work = { ...currentWork(), origin: origin === scenario ? undefined : origin };
  try {
    sessionStorage.removeItem(STORAGE_KEY);
    sessionStorage.setItem(
      STORAGE_KEY,
      JSON.stringify({ address: location.href, work } satisfies Kept),
    );
    return true;
  } catch {
    return false;
  }
}

/** Forgets it as well, so that work which cannot be opened is not tried for ever. */
function take(): Kept | null {
  try {
    const text = sessionStorage.getItem(STORAGE_KEY);
    sessionStorage.removeItem(STORAGE_KEY);
    return JSON.parse(text ?? "null");
  } catch {
    return null;
  }
}

export function keepWork(): void {
  // Phones may close a page with no `beforeunload`.
  addEventListener("pagehide", () => state.overview && save());
  addEventListener("beforeunload", (event) => {
    const changed = state.scenario !== state.origin || state.rules !== null;
    if (changed && !save()) event.preventDefault();
  });
}

/** Says whether there was work to go on with. A link that is followed afresh starts afresh. */
export async function restoreWork(): Promise<boolean> {
  const [arrival] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
  const kept = take();
  if (arrival?.type === "navigate" || kept?.address !== location.href) return false;
  await attempt("Your work could not be restored.", () =>
    task("Restoring your work", () => openWork(kept.work)),
  );
  return state.overview !== null;
}
