// The core words its messages for the command line. These are the same remedies on this page.

const REMEDIES: [RegExp, string][] = [
  [/with --column (\w+)=HEADING/g, "in “Columns”, under Workloads, as $1=HEADING"],
  [/with --dates dmy or --dates mdy/, "in “Dates such as 01/02/2026”, under Workloads"],
  [
    /give the size with --set \S+/,
    "add one such as `; MaxProcs: 128`, or tick “Use the present rules and machines”",
  ],
  [/, or `rota release \d+` for all its array/, ""],
  [/`rota requeue --hold` stops it and holds it/, "use Requeue and then Hold"],
  [/`rota (hold|release|requeue|cancel|promote)( [\d_]+)?`/g, "the $1 button of Hands on"],
  [/with `rota update`/, "in Scenario TOML"],
  [/--no-requeue\b/g, "no_requeue = true"],
  [/--time ([\dhmsd]+)\b/g, "a time limit of $1"],
  [/\ba --time\b/g, "a time limit"],
  [/--vram (\d[\w.]*\w)/g, "$1 of GPU memory"],
  [/--gpus (\d+)/g, "GPUs set to $1"],
  [/with --partition /g, "in partition "],
  [/with --gpu-type /g, "on cards of type "],
  [/--cpus (\d+)/g, "CPUs set to $1"],
];

/** A job's options, each of which is a key of its table in a scenario. */
const OPTIONS =
  /(?<![\w-])--(time|vram|gpu-type|gpus-per-node|gpus|cpus|mem-per-gpu|mem|partition|begin|share|nodelist|exclude|nodes|requeue|retries|resume|booking|array|parallel|immediate|hold)\b/g;

export function forPage(message: string): string {
  return REMEDIES.reduce((text, [from, to]) => text.replace(from, to), message).replace(
    OPTIONS,
    (_, option: string) => `\`${option.replaceAll("-", "_")}\``,
  );
}
