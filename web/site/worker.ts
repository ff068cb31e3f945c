// Runs the WASM module off the page's thread. Answers stay JSON text, which is cheapest to pass.
import * as rota from "../pkg/rota_web.js";
import luaUrl from "../pkg/rota_web_lua_bg.wasm?url";
import type { Edit, FaultMessage, RulesB } from "./api";
import type { OtherRules } from "./store";

export type Operations = typeof operations;
export type Request = WebAssembly.Module | { id: number; name: keyof Operations; args: unknown[] };
export type Reply =
  | { kind: "progress"; id: number; fraction: number }
  | { kind: "done"; id: number; value: unknown }
  | { kind: "fault"; id: number; fault: FaultMessage }
  | { kind: "crash"; id: number; message: string };

const PROGRESS_INTERVAL_MS = 100;
let playground: rota.Playground | undefined;
let serving = 0;
let reportedAt = 0;

const reply = (message: Reply) => postMessage(message);

function progress(done: number, total: number): void {
  if (performance.now() - reportedAt < PROGRESS_INTERVAL_MS) return;
  reportedAt = performance.now();
  reply({ kind: "progress", id: serving, fraction: done / Math.max(total, 1) });
}

function loaded(): rota.Playground {
  if (!playground) throw new Error("no scenario is loaded");
  return playground;
}

const edited = (text: string, edits: Edit[]) =>
  edits.reduce((result, edit) => rota.edit(result, JSON.stringify(edit)), text);

const rulesB = (scenario: string, { base, text }: OtherRules): RulesB =>
  JSON.parse(rota.rules_b(scenario, base, text));

const operations = {
  run(original: string, edits: Edit[]) {
    const began = performance.now();
    playground?.free();
    playground = undefined;
    const text = edited(original, edits);
    playground = new rota.Playground(text, progress);
    return { text, json: playground.overview(), moduleMs: performance.now() - began };
  },
  compare(scenario: string, rules: OtherRules, edits: Edit[]) {
    let sideB = rulesB(scenario, rules);
    const { base, text } = sideB;
    if (edits.length > 0) sideB = rulesB(base, { base, text: edited(text, edits) });
    return { sideB, json: loaded().compare(sideB.text, progress) };
  },
  rulesB,
  report: () => loaded().report(),
  moment: (at: number) => loaded().moment(at),
  why: (id: number, at: number) => loaded().why(id, at),
  check: (lesson: string) => loaded().check(lesson),
  rulesOf: rota.rules_of,
  readLesson: rota.read_lesson,
  withLesson: rota.with_lesson,
  solves: rota.solves,
  readCourse: rota.read_course,
  topics: rota.topics,
  exercise: rota.exercise,
  courseSeed: rota.course_seed,
  studentKey: rota.student_key,
  presets: rota.presets,
  generate: rota.generate,
  tablesOf: rota.tables_of,
  withTables: rota.with_tables,
  checkRules: rota.check_rules,
  openFile: rota.open_file,
};

function faultIn(error: unknown): FaultMessage | null {
  try {
    const fault = JSON.parse((error as Error).message);
    return typeof fault.message === "string" ? fault : null;
  } catch {
    return null;
  }
}

/** Lua is fetched when the module first says that it lacks it. */
async function perform(name: keyof Operations, args: unknown[]): Promise<unknown> {
  try {
    return Reflect.apply(operations[name], null, args);
  } catch (error) {
    if (!faultIn(error)?.message.includes("needs Lua")) throw error;
    const lua = await import("../pkg/rota_web_lua.js");
    await lua.default({ module_or_path: luaUrl });
    rota.use_lua(lua.run_lua);
    return Reflect.apply(operations[name], null, args);
  }
}

async function serve(request: Request): Promise<void> {
  if (!("id" in request)) {
    rota.initSync({ module: request });
    return;
  }
  const { id, name, args } = request;
  serving = id;
  try {
    reply({ kind: "done", id, value: await perform(name, args) });
  } catch (error) {
    const fault = faultIn(error);
    reply(fault ? { kind: "fault", id, fault } : { kind: "crash", id, message: String(error) });
  }
}

let queue = Promise.resolve();

addEventListener("message", ({ data }: MessageEvent<Request>) => {
  queue = queue.then(() => serve(data));
});
