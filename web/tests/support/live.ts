// The live page as a person uses it. Every test also fails on a page error or a request to elsewhere.
import { test as base, expect, type Page } from "@playwright/test";

export { expect };

export class LivePage {
  /** What live.json gives: a state, a status, a text, or null for no answer. */
  answer = null;
  asked = 0;
  /** What the other questions give, by their paths. */
  answers = { "use.json": {} };

  constructor(readonly page: Page) {}

  button = (name) => this.page.getByRole("button", { name, exact: true });
  region = (name) => this.page.getByRole("region", { name, exact: true });
  card = (name) => this.region("Cards").getByRole("listitem", { name, exact: true });
  rows = (name) => this.page.getByRole("table", { name, exact: true }).locator("tbody tr");
  queue = () => this.rows("Waiting, in turn");
  search = () => this.page.getByRole("searchbox", { name: "Find a job" });
  alert = () => this.page.getByRole("alert");
  chart = () => this.region("Timeline").locator(".chart canvas");
  tooltip = () => this.page.locator(".tooltip");

  async visit(answer) {
    this.answer = answer;
    await this.page.route("**/live.json", (route) => {
      this.asked += 1;
      if (this.answer === null) return route.abort("connectionrefused");
      if (typeof this.answer === "number") return route.fulfill({ status: this.answer });
      const body = typeof this.answer === "string" ? this.answer : JSON.stringify(this.answer);
      return route.fulfill({ body });
    });
    await this.page.route(/\/(use\.json|why\/.*|jobs\/.*)$/, (route) => {
      const path = route.request().url().slice(process.env.PLAYGROUND_URL.length);
      return route.fulfill({ json: this.answers[decodeURIComponent(path)] ?? null });
    });
    await this.open(new URL("live.html", process.env.PLAYGROUND_URL).href);
  }

  async open(url) {
    await this.page.addInitScript(recordLabels);
    await this.page.goto(url);
  }

  /** The texts on the timeline's canvas, each with its position when it was last painted. */
  labels(): Promise<Record<string, { x: number; y: number }>> {
    return this.page.evaluate(() => Object.assign({}, ...window.labels.values()));
  }

  async label(text) {
    await expect.poll(async () => Object.keys(await this.labels())).toContain(text);
    return (await this.labels())[text];
  }
}

function recordLabels() {
  const pens = CanvasRenderingContext2D.prototype;
  const { fillText, reset } = pens;
  window.labels = new Map();
  pens.reset = function () {
    window.labels.set(this, {});
    reset.call(this);
  };
  pens.fillText = function (text, x, y) {
    window.labels.get(this)[text] = { x, y };
    fillText.call(this, text, x, y);
  };
}

export const test = base.extend<{ live: LivePage }>({
  timezoneId: "UTC",
  live: async ({ page }, use) => {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("worker", (worker) => faults.push(`started ${worker.url()}`));
    // Whatever the page's own policy blocks shows only here.
    page.on("console", (line) => {
      const polling = line.location().url.endsWith("/live.json");
      if (line.type() === "error" && !polling) faults.push(line.text());
    });
    await use(new LivePage(page));
    expect(faults).toEqual([]);
  },
});
