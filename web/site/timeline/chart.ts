// The timeline's canvas. It is only as tall as its window, and repaints as the lanes scroll by.
import type { Timeline } from "../api";
import { fill, h } from "../dom";
import { jobTitle } from "../format";
import { paintBackground } from "./background";
import { describeBar, describeBooked } from "./describe";
import { Frame } from "./frame";
import { followGestures, type Handlers } from "./gestures";
import { AXIS_HEIGHT, type Layout, layOut, type Reality } from "./layout";
import { darkScheme, penFor, readTheme } from "./marks";
import { type Overlay, paintOverlay } from "./overlay";
import type { Viewport } from "./viewport";

const entry = (title: string, lines: string[]) =>
  h("div", {}, h("strong", {}, title), ...lines.map((line) => h("div", {}, line)));

export class Chart {
  readonly element: HTMLElement;
  private readonly canvas = h("canvas", { tabindex: 0, role: "img" });
  /** Kept between frames, so that playing does not paint every bar again. */
  private readonly background = h("canvas");
  private readonly sheet = h("div", {}, this.canvas);
  private readonly scroller = h("div", { class: "chart-window" }, this.sheet);
  private readonly tooltip = h("div", { class: "tooltip", hidden: true });
  private readonly seekable: boolean;
  private users: string[] = [];
  private layout: Layout | null = null;
  /** Null while the background is out of date. */
  private frame: Frame | null = null;
  private requested = false;
  /** Kept so that the tooltip outlasts a repaint under a resting pointer. */
  private pointer: { x: number; y: number } | null = null;

  constructor(
    label: string,
    private readonly viewport: Viewport,
    private readonly overlay: () => Overlay,
    handlers: Handlers,
  ) {
    this.element = h("div", { class: "chart" }, this.scroller, this.tooltip);
    this.seekable = handlers.seek !== undefined;
    this.canvas.setAttribute("aria-label", label);
    const invalidate = () => this.invalidate();
    viewport.onChange(invalidate);
    darkScheme.addEventListener("change", invalidate);
    this.scroller.addEventListener("scroll", invalidate);
    new ResizeObserver(invalidate).observe(this.scroller);
    followGestures(this.canvas, viewport, () => this.measure(), handlers);
    this.canvas.addEventListener("pointermove", ({ offsetX, offsetY, buttons }) => {
      this.pointer = buttons ? null : { x: offsetX, y: offsetY };
      this.hover();
    });
    this.canvas.addEventListener("pointerleave", () => {
      this.pointer = null;
      this.hover();
    });
  }

  get crowded(): boolean {
    return this.layout?.crowded ?? false;
  }

  show(timeline: Timeline, tall = false, reality?: Reality): void {
    this.users = timeline.users;
    this.layout = layOut(timeline, tall, reality);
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
    if (fresh) paintBackground(penFor(this.background, width, height), frame, this.users, theme);
    this.frame = frame;
    this.canvas.style.height = `${height}px`;
    const pen = penFor(this.canvas, width, height);
    pen.drawImage(this.background, 0, 0, width, height);
    paintOverlay(pen, frame, this.overlay(), theme);
    if (!fresh) return;
    this.hover();
    this.canvas.dispatchEvent(new Event("painted", { bubbles: true }));
  }

  private hover(): void {
    const { frame, pointer } = this;
    const bar = pointer && frame?.barAt(pointer.x, pointer.y);
    const booked = pointer && frame?.bookedAt(pointer.x, pointer.y);
    this.tooltip.hidden = !bar && !booked;
    const onAxis = this.seekable && pointer && pointer.y < AXIS_HEIGHT;
    this.canvas.style.cursor = bar ? "pointer" : onAxis ? "ew-resize" : "";
    if (this.tooltip.hidden || !pointer || !frame) return;
    const { clock } = frame.layout;
    fill(
      this.tooltip,
      bar && entry(jobTitle(bar.job), describeBar(bar, this.users, clock)),
      booked && entry(`Booking ${booked.booking.name}`, describeBooked(booked, clock)),
    );
    const left = Math.min(pointer.x + 12, this.element.clientWidth - this.tooltip.offsetWidth);
    this.tooltip.style.translate = `${Math.max(left, 0)}px ${pointer.y + 18}px`;
  }
}
