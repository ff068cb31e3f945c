// The fields of the form that describes a lab. Each writes straight into the lab's tables.
import { button, type Child, field, h, input, option } from "../dom";
import { type Entry, type Lab, setValue, type Table, type Value, valueAt } from "../lab";

/** What is typed stays text unless it is a number, so that the scheduler names any mistake. */
const amount = (text: string): Value => (/^\d{1,15}$/.test(text) ? Number(text) : text);
const names = (text: string): Value => text.split(/\s*[,;]\s*/).filter(Boolean);
const amounts = (text: string): Value =>
  text
    .split(/[\s,;]+/)
    .filter(Boolean)
    .map(amount);
/** People write a card's memory as 24, and mean gigabytes. */
const memory = (text: string): Value => (/^[\d.]+$/.test(text) ? `${text}G` : text);
const hours = (text: string): Value => (/^[\d.]+$/.test(text) ? `${text}h` : text);

function bound(
  label: string,
  table: Table,
  path: string,
  placeholder: string,
  read: (text: string) => Value = amount,
): HTMLElement {
  const keys = path.split(".");
  const value = [valueAt(table, keys) ?? ""].flat().join(", ");
  const control = input({ value, placeholder });
  control.addEventListener("input", () => {
    const text = control.value.trim();
    setValue(table, keys, text ? read(text) : undefined);
  });
  return field(label, control);
}

function suggesting(element: HTMLElement, choices: () => Entry[]): HTMLElement {
  const control = element.querySelector("input");
  const list = h("datalist", { id: `${control?.id}-choices` });
  control?.setAttribute("list", list.id);
  control?.addEventListener("focus", () =>
    list.replaceChildren(...choices().map(({ name }) => option(name))),
  );
  element.append(list);
  return element;
}

const row = (...children: Child[]) => h("div", { class: "row fields" }, ...children);

function unusedName(stem: string, taken: Entry[]): string {
  const used = new Set(taken.map(({ name }) => name));
  let number = 1;
  while (used.has(`${stem}${number}`)) number++;
  return `${stem}${number}`;
}

/** `reshaped` is called when rows come or go, with the key of the control to focus then. */
export function labFields(lab: Lab, reshaped: (focus: string) => void): HTMLElement[] {
  const owners = h("div", { class: "stack tight" });

  const remove = <T>(list: T[], item: T, noun: string, focus: string) =>
    button(
      "Remove",
      () => {
        list.splice(list.indexOf(item), 1);
        reshaped(focus);
      },
      { class: "link", "aria-label": `Remove this ${noun}` },
    );
  const add = (label: string, key: string, act: () => void) =>
    button(
      label,
      () => {
        act();
        reshaped(key);
      },
      { class: "link", "data-key": key },
    );
  const group = (label: string, ...children: Child[]) =>
    h("div", { class: "stack tight machine", role: "group", "aria-label": label }, ...children);

  /** An owner follows its machine or group to a new name. */
  function nameField(entry: Entry, ownerKey: "node" | "account"): HTMLElement {
    const control = input({ value: entry.name });
    let followers: Table[] = [];
    control.addEventListener("focus", () => {
      followers = lab.owners.filter((owner) => owner[ownerKey] === entry.name);
    });
    control.addEventListener("input", () => {
      entry.name = control.value.trim();
      for (const owner of followers) owner[ownerKey] = entry.name;
      if (followers.length > 0) showOwners();
    });
    return field("Name", control);
  }

  function machine(entry: Entry, index: number): HTMLElement {
    const { table } = entry;
    const cards = (Array.isArray(table.gpus) ? table.gpus : []) as Table[];
    const kind = (card: Table) =>
      row(
        bound("Cards", card, "count", "1"),
        bound("Card type", card, "type", "a100", String),
        bound("Memory of each", card, "vram", "40G", memory),
        remove(cards, card, "kind of card", `cards ${index}`),
      );
    return group(
      `Machine ${index + 1}`,
      row(
        nameField(entry, "node"),
        bound("CPUs", table, "cpus", "8 a card"),
        bound("Memory", table, "mem", "64G a card", memory),
        remove(lab.nodes, entry, "machine", "machine"),
      ),
      ...cards.map(kind),
      add("Add a kind of card", `cards ${index}`, () => {
        table.gpus = [...cards, { type: "rtx3090", vram: "24G", count: 1 }];
      }),
    );
  }

  const account = (entry: Entry, index: number) =>
    group(
      `Group ${index + 1}`,
      row(
        nameField(entry, "account"),
        bound("People", entry.table, "users", "ann, bo", names),
        remove(lab.accounts, entry, "group", "group"),
      ),
      row(
        bound("Coordinators", entry.table, "coordinators", "none", names),
        bound("Fair-share weight", entry.table, "shares", "1"),
        bound("GPUs for the group", entry.table, "limits.total.gpus", "no cap"),
      ),
    );

  const owner = (table: Table, index: number) =>
    group(
      `Owner ${index + 1}`,
      row(
        suggesting(bound("Group", table, "account", "", String), () => lab.accounts),
        suggesting(bound("Machine", table, "node", "", String), () => lab.nodes),
        remove(lab.owners, table, "owner", "owner"),
      ),
      row(
        bound("These cards, from 0", table, "gpus", "all", amounts),
        bound("Or any this many", table, "count", "all"),
      ),
    );
  const showOwners = () => owners.replaceChildren(...lab.owners.map(owner));
  showOwners();

  const section = (title: string, about: string, ...children: Child[]) =>
    h(
      "section",
      { class: "stack tight", "aria-label": title },
      h("h3", {}, title),
      h("small", {}, about),
      ...children,
    );
  const machines = section(
    "Machines",
    "A name such as ws[1-4] stands for several that are alike.",
    ...lab.nodes.map(machine),
    add("Add a machine", "machine", () => {
      const gpus = [{ type: "rtx3090", vram: "24G", count: 2 }];
      lab.nodes.push({ name: unusedName("ws", lab.nodes), table: { gpus } });
    }),
  );
  const groups = section(
    "Groups",
    "Fair share divides the lab among groups by weight. Coordinators may manage their group's jobs.",
    ...lab.accounts.map(account),
    add("Add a group", "group", () => {
      lab.accounts.push({ name: unusedName("group", lab.accounts), table: {} });
    }),
  );
  const ownership = section(
    "Owners",
    "Others may borrow a group's own cards while they are idle, and are stopped when it wants them.",
    owners,
    add("Add an owner", "owner", () => {
      lab.owners.push({ account: lab.accounts[0]?.name ?? "", node: lab.nodes[0]?.name ?? "" });
    }),
  );
  const caps = section(
    "Caps",
    "These hold for everyone, across all the machines.",
    row(
      bound("GPUs for a person", lab.limits, "per_user.gpus", "no cap"),
      bound("Jobs for a person", lab.limits, "per_user.running", "no cap"),
      bound("Longest job", lab.limits, "per_job.time", "no cap", hours),
    ),
  );
  return [
    h("div", { class: "stack" }, machines, caps),
    h("div", { class: "stack" }, groups, ownership),
  ];
}
