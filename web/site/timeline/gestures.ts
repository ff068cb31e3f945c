// What the mouse, fingers, wheel and keys do on a chart.
import type { Frame } from "./frame";
import { AXIS_HEIGHT } from "./layout";
import type { Viewport } from "./viewport";

export interface Handlers {
  select(id: number | null): void;
  /** Absent from a chart without a playhead. */
  seek?(time: number): void;
}

/** A press that moves less than this is a click. */
const SLOP = 5;
export const ZOOM_STEP = 1.6;

/** Pans or zooms about `anchor`, if `key` is one that does. */
export function steer(
  viewport: Viewport,
  { key, shiftKey }: KeyboardEvent,
  anchor: number,
): boolean {
  if (key === "+" || key === "=") viewport.zoom(ZOOM_STEP, anchor);
  else if (key === "-") viewport.zoom(1 / ZOOM_STEP, anchor);
  else if (key === "0") viewport.fit();
  else if (shiftKey && key === "ArrowLeft") viewport.pan(-0.2);
  else if (shiftKey && key === "ArrowRight") viewport.pan(0.2);
  else return false;
  return true;
}

export function followGestures(
  canvas: HTMLCanvasElement,
  viewport: Viewport,
  measure: () => Frame | null,
  { select, seek }: Handlers,
): void {
  const pointers = new Map<number, number>();
  let gesture: "press" | "scrub" | "drag" = "press";

  const move = ({ pointerId, offsetX: x }: PointerEvent) => {
    const before = pointers.get(pointerId);
    const frame = before === undefined ? null : measure();
    if (before === undefined || !frame) return;
    if (gesture === "press" && Math.abs(x - before) < SLOP) return;
    pointers.set(pointerId, x);
    if (gesture === "scrub") return seek?.(Math.min(frame.timeAt(x), frame.end));
    gesture = "drag";
    const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
    if (other === undefined) return viewport.pan((before - x) / frame.plot.w);
    const apart = (from: number) => Math.max(Math.abs(from - other), 20);
    viewport.zoom(apart(x) / apart(before), frame.timeAt(other));
  };

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event.offsetX);
    const onAxis = seek && event.offsetY < AXIS_HEIGHT;
    gesture = pointers.size > 1 ? "drag" : onAxis ? "scrub" : "press";
    move(event);
  });
  canvas.addEventListener("pointermove", move);
  canvas.addEventListener("pointercancel", ({ pointerId }) => pointers.delete(pointerId));
  canvas.addEventListener("pointerup", ({ pointerId, offsetX, offsetY }) => {
    if (!pointers.delete(pointerId) || gesture !== "press") return;
    select(measure()?.barAt(offsetX, offsetY)?.job.id ?? null);
  });

  // The plain wheel is left to scroll the page and the lanes.
  const wheel = (event: WheelEvent) => {
    const frame = measure();
    const { deltaX, deltaY } = event;
    if (!frame) return;
    if (event.ctrlKey || event.metaKey) {
      viewport.zoom(
        Math.exp(-Math.max(-40, Math.min(deltaY, 40)) / 100),
        frame.timeAt(event.offsetX),
      );
    } else if (event.shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) {
      viewport.pan((deltaX || deltaY) / frame.plot.w);
    } else return;
    event.preventDefault();
  };
  canvas.addEventListener("wheel", wheel, { passive: false });
}
