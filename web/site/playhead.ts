// Moves the present moment, and keeps the queue and the `why` up with it.
import { ask, Stopped } from "./engine";
import { predicting, state, update, watch } from "./store";
import { showError } from "./tasks";

const instants = () => state.overview?.timeline.instants ?? [];

export const lastInstant = () => instants().at(-1) ?? 0;

/** How many instants are at or before `time`. */
function passed(time: number): number {
  const all = instants();
  let [low, high] = [0, all.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((all[middle] ?? 0) <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function seek(time: number): void {
  update({ time: Math.max(0, Math.round(time)), playing: false });
}

export const stepForward = () => seek(instants()[passed(state.time)] ?? state.time);
export const stepBack = () => seek(instants()[passed(state.time - 1) - 1] ?? 0);

export function togglePlay(): void {
  update({
    playing: !state.playing,
    ...(!state.playing && state.time >= lastInstant() && { time: 0 }),
  });
}

/** `rate` is simulated seconds for each real one. */
export function animate(rate: () => number): void {
  let frame = 0;
  watch(["playing"], () => {
    cancelAnimationFrame(frame);
    let exact = state.time;
    let before: number | undefined;
    const advance = (now: number) => {
      // A tab in the background gets no frames, and should not leap ahead when it returns.
      exact += (Math.min(now - (before ?? now), 200) / 1000) * rate();
      before = now;
      if (exact >= lastInstant()) return seek(lastInstant());
      frame = requestAnimationFrame(advance);
      update({ time: Math.floor(exact) });
    };
    if (state.playing) frame = requestAnimationFrame(advance);
  });
}

async function refresh(): Promise<void> {
  const { overview, time, selected } = state;
  // A predicted start moves between decisions too.
  const step = state.playing ? passed : (at: number) => at;
  const stale = !state.moment || step(state.moment.at) !== step(time);
  const moment = stale ? JSON.parse(await ask("moment", time)) : state.moment;
  if (overview !== state.overview) return;
  if (!stale && state.playing && state.why) return;
  const why = selected === null ? null : JSON.parse(await ask("why", selected, time));
  if (overview === state.overview)
    update({ moment, why: selected === state.selected ? why : null });
}

/** One question at a time: going back is slow in a big run, and a drag asks for many moments. */
export function followPlayhead(): void {
  let asking = false;
  let wanted = false;
  watch(["overview", "time", "selected", "playing", "guess", "view"], async () => {
    wanted = state.overview !== null && state.view === "timeline" && !predicting();
    if (asking) return;
    asking = true;
    while (wanted) {
      wanted = false;
      await refresh().catch((error) => {
        wanted ||= error instanceof Stopped;
        showError("This moment could not be shown.", error);
      });
    }
    asking = false;
  });
}

export function select(id: number | null): void {
  update({ asked: id !== null, ...(id !== state.selected && { selected: id, why: null }) });
}
