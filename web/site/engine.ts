// Runs the WASM module in two workers. The primary holds the last good run, so the spare, which
// takes each new run, can fail or be stopped at no cost. They change places when a run succeeds.
import { decompress } from "lzma1";
import wasmUrl from "../pkg/rota_web_bg.wasm?lzma";
import type { Edit, FaultMessage, Overview } from "./api";
import type { OtherRules } from "./store";
import type { Operations, Reply } from "./worker";

export type Progress = (fraction: number) => void;
type Name = keyof Operations;
type Args<N extends Name> = Parameters<Operations[N]>;
type Result<N extends Name> = Promise<ReturnType<Operations[N]>>;
type Call = { resolve(value: unknown): void; reject(error: Error): void; progress?: Progress };

/** The work was stopped or replaced, which needs no message. */
export class Stopped extends Error {}

export class Failure extends Error {
  readonly line: number | null;

  constructor(fault: FaultMessage) {
    super(fault.message);
    this.line = fault.line;
  }
}

const compiled = fetch(wasmUrl).then(async (response) => {
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return WebAssembly.compile(decompress(await response.arrayBuffer()));
});

class Thread {
  alive = true;
  private readonly worker = new Worker(new URL("./worker.ts", import.meta.url), { type: "module" });
  private readonly calls = new Map<number, Call>();
  private readonly ready: Promise<void>;
  private lastId = 0;

  constructor() {
    this.worker.onmessage = ({ data }) => this.receive(data);
    this.worker.onerror = (event) => this.crash(event.message ?? "its worker did not load");
    this.ready = compiled.then(
      (module) => this.worker.postMessage(module),
      (error) => this.kill(new Error(`The scheduler did not load (${error}). Reload the page.`)),
    );
  }

  get idle(): boolean {
    return this.alive && this.calls.size === 0;
  }

  call<N extends Name>(name: N, args: Args<N>, progress?: Progress): Result<N> {
    const id = ++this.lastId;
    this.ready.then(() => this.worker.postMessage({ id, name, args }));
    return new Promise((resolve, reject) => this.calls.set(id, { resolve, reject, progress }));
  }

  kill(reason: Error = new Stopped()): void {
    this.alive = false;
    this.worker.terminate();
    for (const call of this.calls.values()) call.reject(reason);
    this.calls.clear();
  }

  private crash(detail: string): void {
    this.kill(new Error(`The simulator gave up, perhaps for lack of memory (${detail}).`));
  }

  private receive(reply: Reply): void {
    const call = this.calls.get(reply.id);
    if (reply.kind === "progress") call?.progress?.(reply.fraction);
    else if (reply.kind === "crash") this.crash(reply.message);
    else {
      this.calls.delete(reply.id);
      if (reply.kind === "done") call?.resolve(reply.value);
      else call?.reject(new Failure(reply.fault));
    }
  }
}

let primary = new Thread();
let spare = new Thread();
let lastGoodText: string | null = null;
let comparing: Thread | null = null;

function livePrimary(): Thread {
  if (!primary.alive) {
    primary = new Thread();
    // If this run fails, so does the question queued behind it, and that failure is reported.
    if (lastGoodText !== null) primary.call("run", [lastGoodText, []]).catch(() => {});
  }
  return primary;
}

/** Asks about the last good run, or something quick. */
export function ask<N extends Name>(name: N, ...args: Args<N>): Result<N> {
  return livePrimary().call(name, args);
}

/** Starts a long operation on the spare worker, and stops any that is under way there. */
export function work<N extends Name>(name: N, args: Args<N>, progress?: Progress): Result<N> {
  if (!spare.idle) {
    spare.kill();
    spare = new Thread();
  }
  return spare.call(name, args, progress);
}

export async function run(original: string, edits: Edit[], progress: Progress) {
  const { text, json, moduleMs } = await work("run", [original, edits], progress);
  comparing?.kill();
  [primary, spare] = [spare, primary];
  lastGoodText = text;
  performance.measure("rota:module", { end: performance.now(), duration: moduleMs });
  return { text, overview: JSON.parse(json) as Overview };
}

export async function compare(
  scenario: string,
  rules: OtherRules,
  edits: Edit[],
  progress: Progress,
) {
  comparing?.kill();
  const thread = livePrimary();
  comparing = thread;
  try {
    return await thread.call("compare", [scenario, rules, edits], progress);
  } finally {
    if (comparing === thread) comparing = null;
  }
}

export function stop(): void {
  if (!spare.idle) spare.kill();
  comparing?.kill();
}
