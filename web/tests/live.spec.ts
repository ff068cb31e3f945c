// The live page, with live.json answered by the test.
import { booked, busy, idle, later, NOW, sick } from "./support/cluster";
import { expect, test } from "./support/live";

const MARKUP = "<img/src=x><b>bold</b>";

test("an idle cluster shows free cards, and how to start a job", async ({ live }) => {
  await live.visit(idle());
  await expect(live.region("Summary")).toContainText("6 of 6 GPUs free");
  await expect(live.card("ws2:1")).toContainText(/○ Free.*rtx3090 24G · owned by optics/);
  await expect(live.region("Timeline")).toContainText("No job has run in the past day");
  await expect(live.region("Queue")).toContainText("No job is waiting");
  await expect(live.region("Notices")).toBeHidden();
  await expect(live.region("Bookings")).toBeHidden();
});

test("bookings show on their cards, on the timeline and in a list", async ({ live }) => {
  await live.visit(booked());
  await expect(live.region("Summary")).toContainText("2 GPUs booked now");
  await expect(live.card("big:0")).toContainText(/Booked until Thu,? 4 Mar 10:00paper, for ann/);
  await expect(live.card("ws1:1")).toContainText("Booked from 17:00class, for @students");
  await expect(live.card("ws2:0")).not.toContainText("Booked");
  await expect(live.region("Bookings").locator("tbody tr")).toHaveText([
    /paper.*ann.*2 GPUs.*big:0, big:1.*now, until Thu/,
    "Booking paper has moved from ws2:0 to big:1.",
    /class.*@students.*17:00 to 19:00.*every Wed 17:00-19:00/,
  ]);
  await live.chart().hover({ position: await live.label("class, booked for @students") });
  await expect(live.tooltip()).toContainText(/notebook #5.*Booking class.*17:00 to 19:00 · every/);
});

test("a cluster without nodes says so", async ({ live }) => {
  const timeline = { ...idle().timeline, lanes: [] };
  await live.visit({ ...idle(), timeline, gpus: [], nodes: [] });
  await expect(live.region("Summary")).toContainText("No nodes yet");
  await expect(live.region("Cards")).toContainText("No node has reported a GPU");
});

test("each card names its holders, its use and its outside processes", async ({ live }) => {
  await live.visit(busy());
  await expect(live.region("Summary")).toContainText(
    "5 jobs running · 45 waiting · 1 GPU used outside Rota · 1 GPU held but idle",
  );
  await expect(live.card("ws1:0")).toContainText(
    /● Busy.*finetune #4.*bo · up to 1h left.*18.4G of 24G.*97%/,
  );
  await expect(live.card("ws1:1")).toContainText(/no time limit.*Held but idle/);
  await expect(live.card("ws2:0")).toContainText(/shared.*serve #6.*eval #7/);
  await expect(live.card("ws2:1")).toContainText(/◐ Used outside Rota.*eve · pid 4242 · 3G/);
});

test("the queue gives reasons and expected starts, in turn", async ({ live }) => {
  await live.visit(busy());
  await expect(live.queue()).toHaveText([
    /distil #8.*dara.*resources.*16:00, in 2h/,
    /sweep #9 40 tasks.*priority.*15:00, in 1h/,
    /report #49.*held.*unknown/,
  ]);
  await expect(live.region("Queue")).toContainText("And 3 more.");
});

test("a start that only past runs give is marked as likely", async ({ live }) => {
  const cluster = busy();
  const waiting = cluster.waiting.map((job) => ({
    ...job,
    start: null,
    likely_start: cluster.now + 7200,
    wait: "2h",
  }));
  await live.visit({ ...cluster, waiting });
  await expect(live.queue().first()).toHaveText(/resources.*likely 16:00, in 2h/);
});

test("the timeline tells expected runs from real ones, and promises no end without a limit", async ({
  live,
}) => {
  await live.visit(busy());
  const now = await live.label("now 14:00");
  expect((await live.label("ann · running")).x).toBeLessThan(now.x);
  expect((await live.label("dara · expected")).x).toBeGreaterThan(now.x);
  await live.chart().hover({ position: await live.label("distil") });
  await expect(live.tooltip()).toContainText("16:00 to 19:00 · limit 3h · would wait 2h10m");
  await live.chart().click({ position: await live.label("notebook") });
  await expect(live.region("Timeline").locator(".caption")).toContainText(
    "from 12:00 · limit none",
  );
});

test.describe("half an hour off the hour", () => {
  test.use({ timezoneId: "Asia/Kolkata" });

  test("the axis has round local times, and the date at midnight", async ({ live }) => {
    await live.visit(busy());
    await live.label("now 19:30");
    expect((await live.label("23:00")).x).toBeLessThan((await live.label("Thu 4 Mar")).x);
  });
});

test("a sick card gives its reason on its tile and its lane, until it is well", async ({
  live,
}) => {
  await live.visit(sick());
  await expect(live.card("ws1:1")).toContainText(/▲ Unhealthy.*it has fallen off the bus/);
  const mark = await live.label("Unhealthy: it has fallen off the bus");
  expect(Math.abs(mark.y - (await live.label("ws1:1")).y)).toBeLessThan(14);
  live.answer = idle();
  await expect(live.card("ws1:1")).toContainText("Free");
  await expect.poll(async () => Object.keys(await live.labels()).join()).not.toContain("Unhealthy");
});

test("an unused card on a drained node does not count as free", async ({ live }) => {
  await live.visit(sick());
  await expect(live.region("Notices")).toContainText("ws2: drained by pat: new power supply");
  await expect(live.card("ws2:1")).toContainText(/■ Unavailable.*its node is drained/);
  await expect(live.region("Summary")).toContainText("0 of 6 GPUs free");
});

test("the view follows the present, but stays where a person has put it", async ({ live }) => {
  await live.visit(busy());
  const centre = (await live.label("now 14:00")).x;
  live.answer = later(busy(), 600);
  expect((await live.label("now 14:10")).x).toBeCloseTo(centre, -1);

  await live.button("Zoom in").dblclick();
  await live.button("Pan left").click();
  await expect.poll(async () => (await live.label("now 14:10")).x).toBeGreaterThan(centre + 200);
  const before = await live.label("13:00");
  live.answer = later(busy(), 1200);
  await live.label("now 14:20");
  expect(await live.label("13:00")).toEqual(before);

  await live.button("Now").click();
  await expect.poll(async () => (await live.label("now 14:20")).x).toBeCloseTo(centre, -1);
});

test("a tooltip outlasts a refresh", async ({ live }) => {
  await live.visit(busy());
  await live.chart().hover({ position: await live.label("bo · running") });
  live.answer = later(busy(), 600);
  await live.label("now 14:10");
  await expect(live.tooltip()).toBeVisible();
  await expect(live.tooltip()).toContainText("finetune #4");
});

test("markup in names and reasons stays text", async ({ live, page }) => {
  const names = /finetune|distil|chen|optics|it has fallen off the bus|new power supply/g;
  await live.visit(JSON.stringify(sick()).replace(names, MARKUP));
  for (const card of ["ws1:0", "ws1:1", "ws2:1"])
    await expect(live.card(card)).toContainText(MARKUP);
  for (const region of ["Queue", "Notices", "Timeline", "People"])
    await expect(live.region(region)).toContainText(MARKUP);
  live.answers["why/8"] = { text: MARKUP };
  await live.button(`${MARKUP} #8`).click();
  await expect(live.queue().nth(1)).toHaveText(MARKUP);
  await live.chart().hover({ position: await live.label("bo · running") });
  await expect(live.tooltip()).toContainText(MARKUP);
  await expect(page.locator("main img, main b")).toHaveCount(0);
});

test("while the server is away a banner stands over the last state", async ({ live }) => {
  await live.visit(busy());
  await expect(live.card("ws1:0")).toContainText("finetune");
  live.answer = null;
  await expect(live.alert()).toContainText(/does not answer.*stood at .*14:00/);
  await expect(live.card("ws1:0")).toContainText("finetune");
  live.answer = idle();
  await expect(live.card("ws1:0")).toContainText("Free");
  await expect(live.alert()).toBeEmpty();
});

test("an error or a page in place of the state is reported", async ({ live }) => {
  await live.visit(502);
  await expect(live.alert()).toContainText("error 502");
  live.answer = "<html>Sign in</html>";
  await expect(live.alert()).toContainText("could not be read");
  await expect(live.region("Summary")).toBeHidden();
});

test("a hidden page asks nothing, and says that its figures are old until it has new ones", async ({
  live,
  page,
}) => {
  const hide = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 60_000);
  await live.visit(idle());
  await expect(live.card("ws1:0")).toContainText("Free");
  await hide(true);
  await page.clock.runFor(60_000);
  await expect(page).toHaveTitle("Paused · Rota live");
  await expect(page.getByRole("banner")).toContainText(/As of .*14:00/);
  await expect(page.getByRole("main")).toHaveClass(/outdated/);
  live.answer = busy();
  await hide(false);
  await expect(live.card("ws1:0")).toContainText("Busy");
  await expect(page).toHaveTitle("0 of 6 GPUs free · Rota live");
  await expect(page.getByRole("main")).not.toHaveClass(/outdated/);
  expect(live.asked).toBe(2);
});

test("a silent node has its time, and its lanes take no jobs", async ({ live }) => {
  const cluster = idle();
  const remarks = [["silent since ", cluster.origin + NOW - 900, ""]];
  Object.assign(cluster.nodes[2], { state: "silent", remarks });
  await live.visit(cluster);
  await expect(live.region("Notices")).toContainText("big: silent since 13:45");
  expect(Math.abs((await live.label("Silent")).y - (await live.label("big:1")).y)).toBeLessThan(14);
});

test("a card's chart has its past day, with a gap where it gave no readings", async ({ live }) => {
  const cluster = busy();
  const step = (minutesAgo, sum, count, peak_mib) => {
    return { from: cluster.origin + NOW - minutesAgo * 60, sum, count, peak_mib };
  };
  const steps = [step(1500, 2000, 20, 24000), step(720, 2000, 20, 12288), step(715, 0, 20, 6144)];
  live.answers["use.json"] = { "GPU-ws1:0": [...steps, step(0, 500, 10, 6144)] };
  await live.visit(cluster);
  const chart = live.card("ws1:0").getByRole("img");
  await expect(chart).toHaveAccessibleName("Past day: mean use 50% · peak memory 12G");
  await expect(chart.locator(".memory")).toHaveAttribute("d", "M143 50h1L144 75h1M287 75h1");
  await expect(live.card("ws1:1").getByRole("img")).toHaveCount(0);
});

test("no two of forty people have one colour, and each keeps theirs when others leave", async ({
  live,
}) => {
  const names = Array.from({ length: 40 }, (_, nth) => `user${nth}`);
  const labOf = (users) => {
    const cluster = busy();
    const people = users.filter(Boolean).map((name) => ({ ...cluster.people[0], name }));
    return { ...cluster, people, timeline: { ...cluster.timeline, users } };
  };
  const swatches = live.region("People").locator(".swatch");
  const colours = () => swatches.evaluateAll((all) => all.map(({ style }) => style.background));
  await live.visit(labOf(names));
  await expect(swatches).toHaveCount(40);
  const before = await colours();
  expect(new Set(before).size).toBe(40);
  live.answer = labOf(names.map((name, nth) => (nth < 30 ? "" : name)));
  await expect.poll(colours).toEqual(before.slice(30));
  await expect(live.region("Timeline").getByRole("list", { name: "Users" })).toHaveText(
    names.slice(30).join(""),
  );
});

test("an open `why` and the focus outlast a refresh, and the answer is renewed", async ({
  live,
}) => {
  live.answers["why/8"] = { text: "It should start in 2h." };
  await live.visit(busy());
  await live.button("distil #8").press("Enter");
  await expect(live.queue().nth(1)).toHaveText("It should start in 2h.");
  live.answers["why/8"] = { text: "It should start in 1h50m." };
  live.answer = later(busy(), 600);
  await expect(live.queue().nth(1)).toHaveText("It should start in 1h50m.");
  await expect(live.button("distil #8")).toBeFocused();
  await live.chart().click({ position: await live.label("distil") });
  await expect(live.region("Timeline")).toContainText("It should start in 1h50m.");
});

test("a search that fails says so, and shows no other jobs in its place", async ({ live }) => {
  await live.visit(busy());
  await live.search().fill("distil");
  await expect(live.region("Queue")).toContainText("The search failed.");
  await expect(live.queue()).toHaveCount(0);
  await live.button("Show all").click();
  await expect(live.queue()).toHaveCount(3);
});

test("nothing is wider than a phone", async ({ live, page }) => {
  await page.setViewportSize({ width: 360, height: 740 });
  await live.visit(JSON.stringify(sick()).replace(/finetune|distil/g, "x".repeat(120)));
  await live.label("now 14:00");
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
});
