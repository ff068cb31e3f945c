// Shows that work is under way, and turns what it throws into a message.
import { Failure, type Progress, Stopped } from "./engine";
import { state, update } from "./store";
import { forPage } from "./wording";

const running = new Set<Promise<unknown>>();

export function task<T>(label: string, work: (progress: Progress) => Promise<T>): Promise<T> {
  update({ busy: { label, fraction: null } });
  const promise = work((fraction) => update({ busy: { label, fraction } })).finally(() => {
    running.delete(promise);
    if (running.size === 0) update({ busy: null });
  });
  running.add(promise);
  return promise;
}

export async function settled(): Promise<void> {
  while (running.size > 0) await Promise.allSettled(running);
}

export function describe(error: unknown): string {
  const message = forPage(error instanceof Error ? error.message : String(error));
  const line = error instanceof Failure ? error.line : null;
  return line === null || /\bline \d/i.test(message) ? message : `Line ${line}: ${message}`;
}

export function showError(text: string, error: unknown): void {
  if (error instanceof Stopped) return;
  update({ notice: { kind: "error", text, details: [describe(error)] } });
}

/** Does what a person asked for. If that fails they are told `failure`, and why. */
export async function attempt(failure: string, work: () => Promise<unknown>): Promise<void> {
  if (state.notice?.kind === "error") update({ notice: null });
  try {
    await work();
  } catch (error) {
    showError(failure, error);
  }
}
