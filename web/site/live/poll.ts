// Asks the server for its state, one request at a time and only while the page can be seen.
import type { Live } from "../api";

const INTERVAL_MS = 3000;
const TIMEOUT_MS = 8000;
/** A pause that lasts longer than this was a sleep of the computer. */
const MAX_PAUSE_MS = 3 * INTERVAL_MS;

export async function fetchJson<Answer>(path: string): Promise<Answer> {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`./${path}`, { cache: "no-store", signal }).catch(() => null);
  if (!response) throw new Error("The server does not answer.");
  if (!response.ok) throw new Error(`The server answers with error ${response.status}.`);
  const answer: Answer | null = await response.json().catch(() => null);
  if (!answer) throw new Error("The server's answer could not be read.");
  return answer;
}

async function fetchLive(): Promise<Live> {
  const live = await fetchJson<Live>("live.json");
  if (!live.timeline) throw new Error("The server's answer could not be read.");
  return live;
}

/** Waits until the page is hidden or shown, or for `ms` if that is given. */
function visibilityChange(ms?: number): Promise<void> {
  return new Promise((resolve) => {
    const timer = ms === undefined ? undefined : setTimeout(done, ms);
    document.addEventListener("visibilitychange", done);
    function done() {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", done);
      resolve();
    }
  });
}

export interface Watcher {
  show(live: Live): void;
  fail(error: Error): void;
  /** The last answer is growing old, since the page is hidden or the computer has slept. */
  pause(): void;
}

export async function poll({ show, fail, pause }: Watcher): Promise<never> {
  for (;;) {
    await fetchLive().then(show).catch(fail);
    const answered = Date.now();
    if (!document.hidden) await visibilityChange(INTERVAL_MS);
    if (document.hidden || Date.now() - answered > MAX_PAUSE_MS) pause();
    while (document.hidden) await visibilityChange();
  }
}
