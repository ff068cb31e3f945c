// Asks the server for its state, one request at a time and only while the page can be seen.
import type { Live } from "../api";

const INTERVAL_MS = 3000;
const PATIENCE_MS = 8000;

async function fetchLive(): Promise<Live> {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch("./live.json", { cache: "no-store", signal }).catch(() => null);
  if (!response) throw new Error("The server does not answer.");
  if (!response.ok) throw new Error(`The server answers with error ${response.status}.`);
  const live: Live | null = await response.json().catch(() => null);
  if (!live?.timeline) throw new Error("The server's answer could not be read.");
  return live;
}

function visible(): Promise<unknown> {
  if (!document.hidden) return Promise.resolve();
  return new Promise((shown) =>
    document.addEventListener("visibilitychange", shown, { once: true }),
  );
}

export async function poll(
  show: (live: Live) => void,
  fail: (error: Error) => void,
): Promise<never> {
  for (;;) {
    await fetchLive().then(show).catch(fail);
    await new Promise((elapsed) => setTimeout(elapsed, INTERVAL_MS));
    await visible();
  }
}
