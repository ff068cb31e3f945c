// The page as a person uses it. Every test also fails on a page error or a request to elsewhere.
import { readFileSync } from "node:fs";
import { deflateSync } from "node:zlib";
import { test as base, expect, type Page } from "@playwright/test";

export { expect };

/** One card, and two jobs of an hour each that both want it. */
export const TWO_JOBS = `title = "Two jobs"

[scheduler]
order = "fifo"

[nodes.ws1]
gpus = [{ type = "a100", vram = "40G", count = 1 }]

[[jobs]]
name = "first"
user = "ann"
gpus = 1
runs = "1h"

[[jobs]]
name = "second"
user = "bo"
gpus = 1
runs = "1h"
`;

export const linkTo = (shared) => `#s=${deflateSync(JSON.stringify(shared)).toString("base64url")}`;

export class Playground {
  constructor(readonly page: Page) {}

  button = (name) => this.page.getByRole("button", { name, exact: true });
  region = (name) => this.page.getByRole("region", { name, exact: true });
  list = (name) => this.page.getByRole("list", { name, exact: true });
  metric = (key) => this.page.locator(`[data-metric=${key}]`);
  title = () => this.page.getByRole("heading", { level: 1 });
  alert = () => this.page.getByRole("alert");
  clock = () => this.page.getByLabel("Present moment");
  why = () => this.region("Selected job").locator(".why");
  chart = () => this.region("Timeline").locator(".chart canvas");

  async visit(fragment = "") {
    await this.page.goto(new URL(fragment, process.env.PLAYGROUND_URL).href);
    await expect(this.title()).toBeVisible();
    await this.idle();
  }

  open(scenario, time = 0) {
    return this.visit(linkTo({ scenario, time }));
  }

  idle() {
    return expect(this.page.getByRole("main")).toHaveAttribute("aria-busy", "false");
  }

  async drop(name, text) {
    await this.page.evaluate(
      ([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], name));
        const options = { dataTransfer, bubbles: true, cancelable: true };
        document.body.dispatchEvent(new DragEvent("drop", options));
      },
      [name, text],
    );
    await this.idle();
  }

  async expand(title) {
    const summary = this.page.locator("summary").filter({ hasText: title, visible: true });
    if (!(await summary.evaluate((element) => element.closest("details").open)))
      await summary.click();
  }

  async type(text, editor = "Scenario TOML") {
    await this.expand(editor);
    await this.page.getByRole("textbox", { name: editor }).press("ControlOrMeta+a");
    // In Firefox the driver inserts text by script, which leaves a line of a selection behind.
    if (base.info().project.name === "firefox") await this.page.keyboard.press("Delete");
    await this.page.keyboard.insertText(text);
  }

  async seek(time) {
    await this.clock().fill(time);
    await this.clock().press("Enter");
  }

  async choose(name, nth = 0) {
    await this.expand("All jobs");
    await this.page.getByLabel("Filter").fill(name);
    const table = this.page.getByRole("table", { name: "All jobs" });
    await table
      .getByRole("button", { name: `${name} #` })
      .nth(nth)
      .click();
  }

  async act(user, verb, holdFor = "") {
    await this.page.getByLabel("Act as").selectOption(user);
    await this.page.getByLabel("Hold for").fill(holdFor);
    await this.button(new RegExp(`^${verb}$`, "i")).click();
    await this.idle();
  }

  async addJob({ user, ...values }) {
    const hands = this.region("Hands on");
    if (user) await hands.getByLabel("Act as").selectOption(user);
    await this.expand("Add a job");
    for (const [key, value] of Object.entries(values))
      await hands.locator(`[name=${key}]`).fill(value);
    await this.button("Submit job").click();
    await this.idle();
  }

  async predict(nth = 0) {
    await this.page.getByRole("radio").nth(nth).check();
    await this.button("Show what happens").click();
    await this.idle();
  }

  async generate(jobs, seed = 1) {
    await this.button("Workloads").click();
    await expect(this.page.getByRole("radio").first()).toBeChecked();
    await this.page.getByLabel("Seed").fill(String(seed));
    await this.page.getByLabel("Number of jobs").fill(String(jobs));
    await this.button("Generate").click();
  }

  async download(what) {
    const started = this.page.waitForEvent("download");
    await this.button(`Download ${what}`).click();
    const download = await started;
    const path = base.info().outputPath(download.suggestedFilename());
    await download.saveAs(path);
    return { path, text: readFileSync(path, "utf8") };
  }

  async share() {
    await this.button("Share").click();
    const link = this.page.getByRole("dialog").getByLabel("Link");
    await expect(link).toBeVisible();
    const address = await link.inputValue();
    await this.button("Close").click();
    return address;
  }

  /** Loads `address` afresh, as someone who was sent it would. */
  async follow(address) {
    await this.page.goto("about:blank");
    await this.visit(address);
  }
}

export const test = base.extend<{ app: Playground; site: string }>({
  site: async ({ browserName: _ }, use) => use(process.env.PLAYGROUND_URL),
  app: async ({ page, context, site }, use) => {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    // A request that the page's own policy blocks shows only here.
    page.on("console", (line) => line.type() === "error" && faults.push(line.text()));
    context.on("request", (request) => {
      if (!request.url().startsWith(site)) faults.push(`asked for ${request.url()}`);
    });
    await use(new Playground(page));
    expect(faults).toEqual([]);
  },
});
