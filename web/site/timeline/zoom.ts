// The buttons that pan and zoom a timeline.
import { button, h, named } from "../dom";
import { ZOOM_STEP } from "./gestures";
import type { Viewport } from "./viewport";

export function zoomButtons(viewport: Viewport, anchor: () => number): HTMLElement {
  return h(
    "div",
    { class: "joined" },
    button("‹", () => viewport.pan(-0.3), named("Pan left")),
    button("−", () => viewport.zoom(1 / ZOOM_STEP, anchor()), named("Zoom out")),
    button("Fit", () => viewport.fit()),
    button("+", () => viewport.zoom(ZOOM_STEP, anchor()), named("Zoom in")),
    button("›", () => viewport.pan(0.3), named("Pan right")),
  );
}
