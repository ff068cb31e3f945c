// Opens a scenario, lesson or trace that is chosen, or dropped anywhere on the page.
import type { Opened, TraceOptions } from "../api";
import { expand, MEGABYTE } from "../bytes";
import { card, field, form, h, input, option } from "../dom";
import { ask, Stopped, work } from "../engine";
import { sentence } from "../format";
import { forgetLink, go } from "../history";
import { open, readLesson } from "../scenario";
import { state } from "../store";
import { attempt, task } from "../tasks";
import { forPage } from "../wording";

const MAX_FILE_BYTES = 100 * MEGABYTE;

async function bytesOf(file: File): Promise<Uint8Array> {
  if (file.size > MAX_FILE_BYTES) {
    throw new Error(
      `It is over ${MAX_FILE_BYTES / MEGABYTE} MB. The rota sim command takes larger files.`,
    );
  }
  const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  const gzipped = first === 0x1f && second === 0x8b;
  return new Uint8Array(
    await (gzipped ? await expand(file, "gzip", MAX_FILE_BYTES) : file).arrayBuffer(),
  );
}

/** A trace runs under the rules of `lab`, which is a scenario's text or empty. */
async function openFile(file: File, lab: string, options: TraceOptions): Promise<void> {
  const rules = lab && (await ask("rulesOf", lab));
  const name = file.name.replace(/\.gz$/i, "");
  const json = await work("openFile", [name, await bytesOf(file), rules, JSON.stringify(options)]);
  const { kind, text, notes }: Opened = JSON.parse(json);
  if (kind === "course" || kind === "answers") {
    const { openAnswers, openCourse } = await import("../course");
    await (kind === "course" ? openCourse(text, true) : openAnswers(text));
    go("lessons");
    return forgetLink();
  }
  const lesson = kind === "lesson" ? await readLesson(text, null) : null;
  const notice = notes.length
    ? {
        kind: "info" as const,
        text: `Opened ${file.name}.`,
        details: notes.map((note) => `${sentence(forPage(note))}.`),
      }
    : null;
  await open(lesson?.attempt ?? lesson?.scenario ?? text, { lesson, notice });
  forgetLink();
}

function acceptDrops(take: (file: File) => void): void {
  const highlight = (on: boolean) => document.body.classList.toggle("dropping", on);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", () => highlight(false));
  const drop = (event: DragEvent) => {
    const file = event.dataTransfer?.files[0];
    highlight(false);
    if (!file) return;
    event.preventDefault();
    // The editor would otherwise paste the file's text as well.
    event.stopPropagation();
    take(file);
  };
  addEventListener("drop", drop, { capture: true });
}

const entries = ({ value }: HTMLInputElement) =>
  value
    .split(",")
    .map((entry) => entry.trim())
    .filter(Boolean);

export function fileOpener(): HTMLElement {
  const picker = input({ type: "file", "aria-label": "Open a file" });
  const keepRules = input({ type: "checkbox" });
  const dates = h(
    "select",
    {},
    option("", "Tell from the file"),
    option("dmy", "Day first"),
    option("mdy", "Month first"),
  );
  const columns = input({ placeholder: "user=analyst, gpus=cards" });
  const only = input({ placeholder: "cluster=11cb48" });
  const again = h("button", { hidden: true });
  let last: File | undefined;
  /** The options that were set since the last reading. The others were meant for that file alone. */
  const touched = new Set<Element>();
  /** The document that the last file became, and the scenario that was open before it. */
  let replaced = { key: "", scenario: "" };
  const fields = [dates, columns, only];
  for (const control of [keepRules, ...fields])
    control.addEventListener("input", () => touched.add(control));

  const take = (file: File) => {
    // A file that is chosen again is a new object.
    const isAgain = file.name === last?.name;
    if (!isAgain) {
      for (const control of fields) if (!touched.has(control)) control.value = "";
      keepRules.checked &&= touched.has(keepRules);
    }
    const scenario = isAgain && state.key === replaced.key ? replaced.scenario : state.scenario;
    touched.clear();
    last = file;
    again.hidden = false;
    again.textContent = `Read ${file.name} again`;
    const options = {
      dates: (dates.value || null) as TraceOptions["dates"],
      columns: entries(columns),
      only: entries(only),
    };
    const read = async () => {
      await openFile(file, keepRules.checked ? scenario : "", options).catch((error) => {
        // The options that may mend a trace are on this view.
        if (!(error instanceof Stopped) && !/\.(toml|json)$/i.test(file.name)) go("workloads");
        throw error;
      });
      replaced = { key: state.key, scenario };
    };
    attempt(`${file.name} could not be opened.`, () => task(`Reading ${file.name}`, read));
  };
  picker.addEventListener("change", () => {
    const file = picker.files?.[0];
    if (file) take(file);
    picker.value = "";
  });
  acceptDrops(take);

  const kinds =
    "A scenario, lesson or course in TOML, or a trace: Standard Workload Format, sacct -P, Rota's history, or a CSV of jobs. It may be gzipped.";
  return card(
    "Open a file",
    "",
    h("p", { class: "muted" }, kinds),
    h(
      "label",
      { class: "dropzone" },
      picker,
      h("strong", {}, "Choose a file"),
      " or drop one anywhere on the page",
    ),
    h("h3", {}, "For one trace"),
    form(
      { class: "stack" },
      () => last && take(last),
      h(
        "label",
        { class: "check" },
        keepRules,
        "Use the present rules and machines, not one pool sized to the trace",
      ),
      field("Dates such as 01/02/2026", dates),
      field("Columns, as field=heading", columns),
      field("Only rows with, as heading=value", only),
      again,
    ),
  );
}
