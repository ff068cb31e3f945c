// The lab that the form describes: its tables as data, and the rules that they make.
import { ask, Failure } from "./engine";

export type Value = string | number | boolean | Value[] | Table;
export type Table = { [key: string]: Value | undefined };
/** An entry of `[nodes]` or `[accounts]`. While it is typed, its name may be empty or taken. */
export interface Entry {
  name: string;
  table: Table;
}

/** The tables hold every key that the rules had, also those for which the form has no field. */
export interface Lab {
  /** The rules that the form started from. They give the comments and all other tables. */
  base: string;
  nodes: Entry[];
  accounts: Entry[];
  owners: Table[];
  limits: Table;
}

export const STORAGE_KEY = "rota.lab";
const NOUNS: Record<string, string> = { nodes: "Machine", accounts: "Group", limits: "Caps" };

const entries = (tables: Record<string, Table> = {}): Entry[] =>
  Object.entries(tables).map(([name, table]) => ({ name, table }));

export async function labOf(base: string): Promise<Lab> {
  const { nodes, accounts, owners = [], limits = {} } = JSON.parse(await ask("tablesOf", base));
  return { base, nodes: entries(nodes), accounts: entries(accounts), owners, limits };
}

export function savedLab(): Lab | null {
  try {
    return JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "null");
  } catch {
    return null;
  }
}

/** Returns false if the browser refuses to keep it. */
export function saveLab(lab: Lab): boolean {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(lab));
    return true;
  } catch {
    return false;
  }
}

const isTable = (value: Value | undefined): value is Table =>
  typeof value === "object" && !Array.isArray(value);

export const valueAt = (table: Table, path: string[]): Value | undefined =>
  path.reduce<Value | undefined>((value, key) => (isTable(value) ? value[key] : undefined), table);

/** Without a value, it removes the key, and the tables that this leaves empty. */
export function setValue(table: Table, [key = "", ...rest]: string[], value?: Value): void {
  if (rest.length > 0) {
    const old = table[key];
    const inner = isTable(old) ? old : {};
    setValue(inner, rest, value);
    value = Object.keys(inner).length > 0 ? inner : undefined;
  }
  if (value === undefined) delete table[key];
  else table[key] = value;
}

function inlineTable(pairs: [string, Value | undefined][]): string {
  const written = pairs.map(([key, value]) => {
    return `${/^[\w-]+$/.test(key) ? key : JSON.stringify(key)} = ${inline(value ?? "")}`;
  });
  return written.length > 0 ? `{ ${written.join(", ")} }` : "{}";
}

function inline(value: Value): string {
  if (Array.isArray(value)) return `[${value.map(inline).join(", ")}]`;
  return isTable(value) ? inlineTable(Object.entries(value)) : JSON.stringify(value);
}

function named(section: "nodes" | "accounts", lab: Lab): string {
  const noun = NOUNS[section]?.toLowerCase();
  const seen = new Set<string>();
  for (const { name } of lab[section]) {
    if (!name) throw new Error(`A ${noun} has no name.`);
    if (seen.has(name)) throw new Error(`Two ${noun}s are called “${name}”.`);
    seen.add(name);
  }
  return inlineTable(lab[section].map(({ name, table }) => [name, table]));
}

/** `text`, which is rules or a whole scenario, with the lab's tables in place of its own. */
export function withLab(text: string, lab: Lab): Promise<string> {
  const wanted = [
    `nodes = ${named("nodes", lab)}`,
    `accounts = ${named("accounts", lab)}`,
    `owners = ${inline(lab.owners)}`,
    `limits = ${inline(lab.limits)}`,
  ];
  return ask("withTables", text, wanted.join("\n"));
}

/** Names the part of the form that wrote this line of the rules. */
function partAt(rules: string, line: number): string {
  const headings = rules
    .split("\n", line)
    .flatMap((text) => text.match(/^\s*\[+(.*?)\]+\s*(#.*)?$/)?.[1] ?? []);
  const [section = "", ...name] = headings.at(-1)?.split(".") ?? [];
  if (section === "owners") return `Owner ${headings.filter((text) => text === section).length}`;
  const noun = NOUNS[section];
  if (!noun) return `The table [${section}], which is kept from the scenario`;
  return section === "limits" ? noun : `${noun} ${name[0]?.replaceAll('"', "") ?? ""}`.trim();
}

/** The lab's rules, as `rota.toml` would hold them. Throws if they have a mistake. */
export async function rulesOf(lab: Lab): Promise<string> {
  const rules = await withLab(lab.base, lab);
  await ask("checkRules", rules).catch((error) => {
    if (!(error instanceof Failure) || error.line === null) throw error;
    throw new Error(`${partAt(rules, error.line)}: ${error.message}`);
  });
  return rules;
}

/** What the rules have beside the form's tables, as `order = fifo` or `[partitions]`. */
export async function othersOf({ base }: Lab): Promise<string[]> {
  const {
    nodes,
    accounts,
    owners,
    limits,
    scheduler = {},
    ...rest
  } = JSON.parse(await ask("tablesOf", base));
  const settings = Object.entries(scheduler).map(([key, value]) => `${key} = ${value}`);
  return [...settings, ...Object.keys(rest).map((name) => `[${name}]`)];
}
