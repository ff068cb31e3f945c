// Keeps documents in IndexedDB. Each has a small summary, so that listing them reads no large text.
import type { State } from "./store";

/** One document: a lab, or the work in one lesson. */
export interface Work
  extends Pick<
    State,
    "scenario" | "origin" | "drafts" | "typedLast" | "rules" | "guess" | "undo" | "replaced"
  > {
  lesson: { name: string | null; file: string } | null;
}

export interface Summary {
  key: string;
  /** Rises with each save of the work, so that a tab can tell when another has saved. */
  revision: number;
  title: string | null;
  jobs: number;
  changed: boolean;
  /** The present moment on its timeline. */
  time: number;
  /** In milliseconds since the epoch. */
  usedAt: number;
}

export interface Saved {
  summary: Summary;
  work: Work;
}

const result = <T>(request: IDBRequest<T>) =>
  new Promise<T>((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function connect(): Promise<IDBDatabase> {
  const request = indexedDB.open("rota", 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("summaries", { keyPath: "key" });
    request.result.createObjectStore("works");
  };
  return result(request);
}

let database: Promise<IDBDatabase> | undefined;

async function transact<T>(
  mode: IDBTransactionMode,
  body: (summaries: IDBObjectStore, works: IDBObjectStore) => Promise<T>,
): Promise<T> {
  database ??= connect();
  const transaction = (await database).transaction(["summaries", "works"], mode);
  const committed = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const answer = body(transaction.objectStore("summaries"), transaction.objectStore("works"));
  return (await Promise.all([answer, committed]))[0];
}

export const readSummaries = () =>
  transact<Summary[]>("readonly", (summaries) => result(summaries.getAll()));

export const read = (key: string) =>
  transact<Saved | null>("readonly", async (summaries, works) => {
    const summary = await result(summaries.get(key));
    return summary ? { summary, work: await result(works.get(key)) } : null;
  });

/** Saves the next revision. If another tab has saved since, it saves nothing and returns that. */
export const write = ({ summary, work }: Saved) =>
  transact<Saved | null>("readwrite", async (summaries, works) => {
    const stored: Summary | undefined = await result(summaries.get(summary.key));
    if (stored && stored.revision !== summary.revision)
      return { summary: stored, work: await result(works.get(summary.key)) };
    works.put(work, summary.key);
    summaries.put({ ...summary, revision: summary.revision + 1 });
    return null;
  });

/** Notes that a document was looked at, which is no change to its work. */
export const touch = ({ key, time, usedAt }: Summary) =>
  transact("readwrite", async (summaries) => {
    const stored = await result(summaries.get(key));
    if (stored) summaries.put({ ...stored, time, usedAt });
  });

export const remove = (key: string) =>
  transact("readwrite", async (summaries, works) => {
    summaries.delete(key);
    works.delete(key);
  });
