// Every figure on the live page, held against what the commands print for the same lab.
import { spawn } from "node:child_process";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Locator } from "@playwright/test";
import { expect } from "./support/live";
import { type Server, test } from "./support/server";

const hour = (later: number) =>
  `${String((new Date().getUTCHours() + later) % 24).padStart(2, "0")}:00`;
const simulated = (name: string, count: number, more = "") =>
  `[nodes.${name}]\nsimulated = true\ngpus = [{ type = "a100", vram = "40G", count = ${count} }]\n${more}\n`;
const RULES = `
scheduler.grace = "30m"
limits.per_user = { gpus = 8 }
qos.urgent = { priority = 1, preempts = ["normal"] }
accounts.default.qos = "urgent"
${simulated("big", 2)}
${simulated("desk", 1, `desk = { user = "ann", hours = "${hour(23)}-${hour(3)}" }`)}
${simulated("late", 1, `desk = { user = "bo", hours = "${hour(4)}-${hour(6)}" }`)}
${simulated("old", 1)}
${simulated("spare", 1)}`;
const cardLine = (nth: number, status = 0) =>
  `${status} 00000000:0${nth + 1}:00.0 GPU-${nth} 24564 0 NVIDIA GeForce RTX 4090\n`;
const CARDS = `0\n${cardLine(0)}${cardLine(1)}${cardLine(2)}`;

test.use({ lab: { rules: RULES, cards: CARDS, nodes: ["big", "desk", "late", "old", "spare"] } });

/** Long jobs, a preemption, a drain with a sick card, an outside process on a held card, and maintenance. */
async function fill({ home, rota }: Server, outsider: number): Promise<void> {
  const cards = () => JSON.parse(rota(["gpus", "--json"]));
  const submit = (name: string, options: string) => {
    const script = `trap '' TERM; echo $$ > ${name}.pid; while [ -e gate ]; do sleep 0.2; done`;
    rota(["submit", "-J", name, ...options.split(" "), "--", "sh", "-c", script]);
  };
  await expect.poll(() => cards().length).toBe(9);
  writeFileSync(join(home, "gate"), "");
  submit("long", "-G 1 -t 3d --nodelist ws1");
  submit("pretrain", "-G 2 -t 5d --nodelist big");
  submit("guest", "-G 1 -t 6h --nodelist old");
  submit("endless", "--nodelist spare");
  await expect
    .poll(() => ["long", "guest"].every((name) => existsSync(join(home, `${name}.pid`))))
    .toBe(true);
  submit("urgent", "-G 1 -t 1h --qos urgent --nodelist old");
  submit("next", "-G 2 -t 20d --nodelist big");
  submit("last", "-G 2 -t 1d --nodelist big");
  submit("blocked", "-G 1 -t 1h --nodelist desk");
  submit("parked", "-G 1 --hold");
  const own = readFileSync(join(home, "long.pid"), "utf8").trim();
  const loads = `busy GPU-0 70\nprocess GPU-0 C ${own} 18000\nprocess GPU-0 C ${outsider} 2100\n`;
  writeFileSync(join(home, "cards"), `0\n${cardLine(0)}${cardLine(1)}${cardLine(2, 15)}${loads}`);
  rota(["drain", "ws1", "--reason", "new fan"]);
  rota(["drain", "spare", "--at", "now+2d", "--for", "2h", "--reason", "rewiring"]);
  await expect
    .poll(() => cards().filter(({ id }) => id.startsWith("ws1")))
    .toMatchObject([
      { state: "busy", utilisation: 70, outside: [{ pid: outsider }] },
      { state: "unavailable" },
      { state: "unhealthy" },
    ]);
}

/** The rows of a printed table, each by its headings. */
function rowsOf(text: string): Record<string, string>[] {
  const [head, ...lines] = text.trimEnd().split("\n");
  const columns = [...head.matchAll(/\S+( \S+)*/g)];
  const cells = (line: string) =>
    columns.map((at, nth) => [at[0], line.slice(at.index, columns[nth + 1]?.index).trim()]);
  return lines.map((line) => Object.fromEntries(cells(line)));
}

const UNITS = { d: 86400, h: 3600, m: 60, s: 1 };
const DURATION = /\b(?:\d+[dhms])+\b/g;
const seconds = (text: string) =>
  [...text.matchAll(/(\d+)(.)/g)].reduce((sum, [, amount, unit]) => sum + amount * UNITS[unit], 0);

function date(epoch: number): string {
  const [, weekday, day, month, time] = new Date(epoch * 1000)
    .toUTCString()
    .match(/(\w+), 0?(\d+) (\w+) \d+ (\d+:\d+)/);
  const isToday = Math.floor(epoch / 86400) === Math.floor(Date.now() / 86_400_000);
  return isToday ? time : `${weekday} ${day} ${month} ${time}`;
}

/** What the page must say, part by part, going by the commands alone. */
function byCommands({ rota }: Server): Record<string, string[]> {
  const json = (...words: string[]) => JSON.parse(rota([...words, "--json"]));
  const [gpus, nodes, jobs] = [json("gpus"), json("nodes"), json("queue")];
  const [gpuRows, nodeRows, jobRows] = ["gpus", "nodes", "queue"].map((word) =>
    rowsOf(rota([word])),
  );
  const whys = new Map(jobs.map(({ id }) => [id, json("why", String(id))]));
  const printed = (id: number) => jobRows.find((row) => row.JOB === String(id));
  const [running, waiting] = ["running", "pending"].map((state) =>
    jobs.filter((job) => job.state === state),
  );
  const named = (name: string) => jobs.find((job) => job.name === name);
  const now = Date.now() / 1000;
  // `why` tells how long a job has left where it is in another's way.
  const allWhys = [...whys.values()].map(({ text }) => text).join(" ");
  const left = ({ id, name, time_limit, runs }) => {
    if (time_limit === null) return "no time limit";
    const told = allWhys.match(new RegExp(`job ${id} \\([^)]*?(\\w+) left at most`))?.[1];
    const byLimit = `${Math.round((runs[0].start + time_limit - now) / 3600)}h`;
    const time = `up to ${told ?? byLimit} left`;
    return name === "guest" ? `being preempted for #${named("urgent").id}, ${time}` : time;
  };
  const asks = ({ request: { gpus, cpus } }) => (gpus ? `${gpus} GPU` : `${cpus} CPU`);
  const count = (state: string) => gpus.filter((gpu) => gpu.state === state).length;
  const tile = (gpu) => {
    const row = gpuRows.find(({ CARD }) => CARD === gpu.id);
    const { desk, maintenance } = nodes.find(({ name }) => gpu.id.startsWith(`${name}:`));
    const holders = running.filter(({ id }) => gpu.jobs.includes(id));
    const outsiders = gpuRows.filter(({ NAME }) =>
      gpu.outside.some(({ pid }) => NAME?.startsWith(`pid ${pid} `)),
    );
    return [
      `${gpu.id} ${row.STATE[0].toUpperCase()}${row.STATE.slice(1)} ${gpu.type} ${row.MEMORY}`,
      gpu.simulated && "· simulated",
      // The page keeps an outside program's name to itself.
      gpu.note?.replace(/process \d+ .*, which Rota/, "a process that Rota"),
      ...holders.map((job) => `${job.name} #${job.id} ${job.user} · ${left(job)}`),
      ...outsiders.map(
        ({ USER, NAME }) => `Outside process ${USER} · ${NAME.replace(/\((.*)\)/, "· $1")}`,
      ),
      desk?.from <= now && `${desk.reason}'s alone until ${date(desk.until)}`,
      desk?.from > now &&
        `${desk.reason}'s alone from ${date(desk.from)} Anyone else's job needs a time limit that ends by then.`,
      ...maintenance.map(
        ({ from }) => `Maintenance from ${date(from)} A job needs a time limit that ends by then.`,
      ),
      gpu.used_mib !== null && `Memory ${row["IN USE"]} of ${row.MEMORY}`,
      gpu.utilisation !== null && `Use ${gpu.utilisation}%`,
    ];
  };
  const notes = ({ name, reason, maintenance, desk }) => [
    ...(reason ? [`${name}: ${reason}`] : []),
    ...maintenance.map(
      (it) => `${name}: maintenance from ${date(it.from)} to ${date(it.until)} ${it.reason}`,
    ),
    ...(desk
      ? [`${name}: ${desk.reason}'s alone from ${date(desk.from)} to ${date(desk.until)}`]
      : []),
  ];
  const start = ({ estimated_start: at, text }) =>
    at === null ? "unknown" : `${date(at)}, in ${text.match(/should start in (\w+)/)[1]}`;
  // Only the arguments, which the page must not have, come after it.
  const placeOrReason = (id: number) => Object.values(printed(id)).at(-2).replace("_", " ");
  const lead = (job) => `${job.name} #${job.id} ${job.user} ${asks(job)}`;
  const held = running.reduce((sum, { request }) => sum + request.gpus, 0);
  return {
    summary: [
      rota(["top", "--once"]).match(/\d+ of \d+ GPUs free/)[0],
      `${running.length} jobs running · ${waiting.length} waiting · ${count("unhealthy")} GPU unhealthy · ` +
        `${count("unavailable")} GPU unavailable · ${count("reserved")} GPU reserved · ` +
        `${gpus.filter(({ outside }) => outside.length > 0).length} GPU used outside Rota · ` +
        `${nodes.filter(({ state }) => state !== "up").length} node not up` +
        (nodes.some(({ note }) => note) ? " · 1 node with a warning" : ""),
    ],
    notices: nodes.flatMap((node) => [
      ...(node.note ? [`${node.name}: ${node.note}`] : []),
      ...notes(node),
    ]),
    cards: gpus.map((gpu) => tile(gpu).filter(Boolean).join(" ")),
    waiting: waiting.map(
      (job, nth) => `${lead(job)} ${placeOrReason(job.id)} ${nth + 1} ${start(whys.get(job.id))}`,
    ),
    running: running.map(
      (job) => `${lead(job)} ${placeOrReason(job.id)} ${printed(job.id).TIME} ${left(job)}`,
    ),
    people: [
      `${jobs[0].user} ${running.length} ${waiting.length} ${held} ${held} of 8 GPUs in the lab`,
    ],
    nodes: nodeRows
      .slice(0, nodes.length)
      .map((row) =>
        [
          row.NODE,
          row.STATE.replace(" (simulated)", ""),
          row["FREE GPUS"],
          row["FREE CPUS"],
          row["FREE MEMORY"],
        ].join(" "),
      ),
    whys: [...waiting, ...running].map(({ id }) => whys.get(id).text),
  };
}

/** The words of each element, without a card's shape and past day, which no command prints. */
function wordsOf(elements: Locator): Promise<string[]> {
  return elements.evaluateAll((all) => {
    const words = (node: Node): string[] => {
      if (node instanceof Element && node.matches("[aria-hidden], figure")) return [];
      return node instanceof Text ? [node.data] : [...node.childNodes].flatMap(words);
    };
    return all.map((element) =>
      words(element).join(" ").replace(/\s+/g, " ").replace(/ :/g, ":").trim(),
    );
  });
}

test("every figure on the page is that of rota gpus, queue, nodes and why", async ({
  live,
  page,
  server,
}) => {
  const outsider = spawn("sleep", ["600"]);
  try {
    await fill(server, outsider.pid);
    await live.open(server.url);
    // The clock runs on. So the page is read between two rounds of the commands, and each of its
    // durations must lie between theirs. Only a change of date in between calls for another try.
    await expect(async () => {
      const before = byCommands(server);
      const asked = Date.now() / 1000;
      await page.waitForResponse(async (response) => {
        if (!response.url().endsWith("live.json")) return false;
        const { origin, now } = await response.json();
        return origin + now > asked;
      });
      await page.waitForResponse("**/live.json");
      const jobRows = async (name: string) =>
        (await wordsOf(live.rows(name))).map((text) =>
          text.replace(/(\d [GC]PU)s?(, \d+ CPUs?)?(, on \w+)?/, "$1"),
        );
      const shown = {
        summary: await wordsOf(live.region("Summary").locator("> *")),
        notices: await wordsOf(live.region("Notices").getByRole("listitem")),
        cards: await wordsOf(live.region("Cards").getByRole("listitem")),
        waiting: await jobRows("Waiting, in turn"),
        running: await jobRows("Running"),
        people: await wordsOf(live.rows("People")),
        nodes: await wordsOf(live.rows("Nodes")),
        whys: [],
      };
      for (const job of await live.region("Queue").locator("[aria-expanded]").all()) {
        await job.click();
        const why = live.region("Queue").locator(".why");
        await expect(why).not.toContainText("Asking");
        shown.whys.push(await why.textContent());
        await job.click();
      }
      const after = byCommands(server);
      const [lower, middle, upper] = [before, shown, after].map((parts) =>
        JSON.stringify(parts, null, 1)
          .replace(/(\w{3}), (\d)/g, "$1 $2")
          .replace("Sept", "Sep"),
      );
      expect(middle.replace(DURATION, "…")).toBe(upper.replace(DURATION, "…"));
      const [lows, values, highs] = [lower, middle, upper].map((text) => text.match(DURATION));
      const strays = values.flatMap((value, nth) => {
        const [low, own, high] = [lows[nth], value, highs[nth]].map(seconds);
        return (own - low) * (own - high) <= 0
          ? []
          : [`${value}, not ${lows[nth]} to ${highs[nth]}`];
      });
      expect(strays).toEqual([]);
    }).toPass({ timeout: 60_000 });

    // The lab is the one that was meant.
    await expect(live.card("ws1:0")).toContainText("up to 3d left");
    await expect(live.card("old:0")).toContainText(/being preempted for #5, up to (30m|2\dm)/);
    await expect(live.card("ws1:2")).toContainText(/Unhealthy.*is lost/);
    await expect(live.queue().filter({ hasText: "last" })).toContainText("in 25d");
    await expect(live.region("Summary")).toContainText("2 of 9 GPUs free");
    await live.label("ann's desk hours");
  } finally {
    outsider.kill();
    rmSync(join(server.home, "gate"), { force: true });
  }
});
