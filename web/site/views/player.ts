// The timeline with its controls: play, step, scrub and zoom.
import { button, h, input, named, option } from "../dom";
import { duration, parseDuration } from "../format";
import { animate, lastInstant, seek, select, stepBack, stepForward, togglePlay } from "../playhead";
import { predicting, state, watch } from "../store";
import { Chart } from "../timeline/chart";
import { steer } from "../timeline/gestures";
import { Legend, OF_A_PLAYHEAD } from "../timeline/legend";
import { Viewport } from "../timeline/viewport";
import { zoomButtons } from "../timeline/zoom";

/** At 1×, the playhead crosses what is on screen in this time. */
const CROSSING_SECONDS = 24;

function transport(viewport: Viewport): HTMLElement[] {
  const play = button("Play", togglePlay, { class: "primary play" });
  const speeds = ["0.25", "0.5", "1", "2", "4"].map((speed) => option(speed, `${speed}×`));
  const speed = h("select", named("Speed"), ...speeds);
  speed.value = "1";
  animate(() => (Number(speed.value) * viewport.span) / CROSSING_SECONDS);
  watch(["playing"], () => play.replaceChildren(state.playing ? "Pause" : "Play"));
  const back = button("← Step", stepBack, named("Step to the previous decision"));
  const forward = button("Step →", stepForward, named("Step to the next decision"));
  return [play, h("div", { class: "joined" }, back, forward), speed];
}

function clock(): HTMLElement[] {
  const now = input({ ...named("Present moment"), class: "clock" });
  const slider = input({ ...named("Scrub through time"), type: "range", min: 0 });
  const show = () => {
    slider.max = String(Math.max(lastInstant(), state.time));
    slider.value = String(state.time);
    now.value = duration(state.time);
    slider.setAttribute("aria-valuetext", now.value);
  };
  now.addEventListener("focus", () => seek(state.time));
  now.addEventListener("change", () => {
    const typed = parseDuration(now.value);
    if (typed !== null && Number.isSafeInteger(typed)) seek(typed);
    show();
  });
  slider.addEventListener("input", () => seek(slider.valueAsNumber));
  watch(["time", "overview"], show);
  return [now, slider];
}

function followKeys(viewport: Viewport): void {
  const actions: Record<string, () => void> = {
    " ": togglePlay,
    ArrowLeft: stepBack,
    ArrowRight: stepForward,
    Home: () => seek(0),
    End: () => seek(lastInstant()),
    Escape: () => select(null),
  };
  addEventListener("keydown", (event) => {
    const target = event.target as Element;
    if (state.view !== "timeline" || predicting()) return;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.closest("input, select, dialog, .editor")) return;
    if (event.key === " " && target.closest("button, summary")) return;
    if (!steer(viewport, event, state.time)) {
      const action = actions[event.key];
      if (!action) return;
      action();
    }
    event.preventDefault();
  });
}

export function player(): HTMLElement {
  const viewport = new Viewport();
  const present = () => ({
    time: state.time,
    jobs: state.jobs,
    reservations: state.moment?.reservations ?? [],
    selected: state.selected,
    blockers: state.why?.blocked_by ?? [],
  });
  const label =
    "Timeline of jobs on each card. The queue and the tables of bookings and of all jobs give the same in text.";
  const chart = new Chart(label, viewport, present, { select, seek });
  const legend = new Legend(OF_A_PLAYHEAD);
  const tall = input({ type: "checkbox" });
  const tallField = h("label", { class: "check" }, tall, "Tall lanes");
  const show = () => {
    if (!state.overview) return;
    chart.show(state.overview.timeline, tall.checked);
    legend.show(state.overview.timeline.users);
    viewport.setEnd(lastInstant());
    tallField.hidden = !chart.crowded;
  };
  tall.addEventListener("change", show);
  watch(["overview"], show);
  watch(["origin"], () => viewport.fit());
  watch(["time"], () => viewport.reveal(state.time));
  watch(["time", "moment", "selected", "why"], () => chart.repaint());
  followKeys(viewport);
  const zoom = zoomButtons(viewport, () => state.time);
  return h(
    "section",
    { class: "card player", "aria-label": "Timeline" },
    h("div", { class: "row transport" }, ...transport(viewport), ...clock()),
    chart.element,
    h("div", { class: "row spread" }, legend.element, tallField, zoom),
  );
}
