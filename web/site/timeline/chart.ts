// The timeline's canvas. It is only as tall as its window, and repaints as the lanes scroll by.
import type { Timeline } from "../api";
import { fill, h } from "../dom";
import { duration, jobTitle, limitOf, waitOf } from "../format";
import { Frame } from "./frame";
import { followGestures, type Handlers } from "./gestures";
import { paintGround, traitsOf } from "./ground";
import { AXIS_HEIGHT, type Layout, layOut } from "./layout";
import { darkScheme, penFor, readTheme } from "./marks";
import { type Present, paintPresent } from "./present";
import type { Viewport } from "./viewport";

export class Chart {
  readonly element: HTMLElement;
  private readonly canvas = h("canvas", { tabindex: 0, role: "img" });
  /** Kept between frames, so that playing does not paint every bar again. */
  private readonly ground = h("canvas");
  private readonly sheet = h("div", {}, this.canvas);
  private readonly scroller = h("div", { class: "chart-window" }, this.sheet);
  private readonly tooltip = h("div", { class: "tooltip", hidden: true });
  private users: string[] = [];
  private layout: Layout | null = null;
  /** Null while the ground is out of date. */
  private frame: Frame | null = null;
  private requested = false;

  constructor(
    label: string,
    private readonly viewport: Viewport,
    private readonly present: () => Present,
    handlers: Handlers,
  ) {
    this.element = h("div", { class: "chart" }, this.scroller, this.tooltip);
    this.canvas.setAttribute("aria-label", label);
    const invalidate = () => this.invalidate();
    viewport.onChange(invalidate);
    darkScheme.addEventListener("change", invalidate);
    this.scroller.addEventListener("scroll", invalidate);
    new ResizeObserver(invalidate).observe(this.scroller);
    followGestures(this.canvas, viewport, () => this.measure(), handlers);
    this.canvas.addEventListener("pointermove", (event) => this.hover(event));
    this.canvas.addEventListener("pointerleave", () =>
      this.tooltip.toggleAttribute("hidden", true),
    );
  }

  get crowded(): boolean {
    return this.layout?.crowded ?? false;
  }

  show(timeline: Timeline, tall = false): void {
    this.users = timeline.users;
    this.layout = layOut(timeline, tall);
    this.sheet.style.height = `${AXIS_HEIGHT + this.layout.height + 2}px`;
    this.invalidate();
  }

  repaint(): void {
    if (this.requested) return;
    this.requested = true;
    requestAnimationFrame(() => {
      this.requested = false;
      this.paint();
    });
  }

  private invalidate(): void {
    this.frame = null;
    this.tooltip.hidden = true;
    this.repaint();
  }

  private measure(): Frame | null {
    const { clientWidth, clientHeight, scrollTop } = this.scroller;
    if (!this.layout || clientWidth < 100 || clientHeight === 0) return null;
    return (
      this.frame ?? new Frame(this.layout, this.viewport, clientWidth, clientHeight, scrollTop)
    );
  }

  private paint(): void {
    const frame = this.measure();
    if (!frame) return;
    const { width, height } = frame;
    const theme = readTheme();
    const fresh = frame !== this.frame;
    if (fresh) paintGround(penFor(this.ground, width, height), frame, this.users, theme);
    this.frame = frame;
    this.canvas.style.height = `${height}px`;
    const pen = penFor(this.canvas, width, height);
    pen.drawImage(this.ground, 0, 0, width, height);
    paintPresent(pen, frame, this.present(), theme);
    if (fresh) this.canvas.dispatchEvent(new Event("painted", { bubbles: true }));
  }

  private hover({ offsetX, offsetY, buttons }: PointerEvent): void {
    const bar = buttons ? undefined : this.frame?.barAt(offsetX, offsetY);
    this.tooltip.hidden = !bar;
    this.canvas.style.cursor = bar ? "pointer" : offsetY < AXIS_HEIGHT ? "ew-resize" : "";
    if (!bar) return;
    const { job, run } = bar;
    const lines = [
      `${this.users[job.user]} · ${job.asks}`,
      `${duration(run.start)} to ${duration(run.end)} · limit ${limitOf(job)} · waited ${waitOf(job)}`,
      traitsOf(run, bar.borrowed).join(" · "),
    ];
    fill(this.tooltip, h("strong", {}, jobTitle(job)), ...lines.map((line) => h("div", {}, line)));
    const left = Math.min(offsetX + 12, this.element.clientWidth - this.tooltip.offsetWidth);
    this.tooltip.style.translate = `${Math.max(left, 0)}px ${offsetY + 18}px`;
  }
}
