// The selected job: why it is where it is at the present moment, and its whole story.
import type { Job, Run, Why } from "../api";
import { button, type Child, fill, h, reveal } from "../dom";
import { duration, jobTitle, limitOf, rough, sentence, waitOf } from "../format";
import { seek, select } from "../playhead";
import { selectedJob, state, update, userOf, watch } from "../store";
import { explained } from "../terms";
import { traitsOf } from "../timeline/background";
import { swatch } from "../timeline/legend";
import { forPage } from "../wording";

const MAX_LISTED = 12;

function jobLink(id: number): Child {
  const job = state.jobs.get(id);
  return job && button(jobTitle(job), () => select(id), { class: "link", "data-key": `job ${id}` });
}

function explanation(why: Why): Child[] {
  const rest = why.blocked_by.length - MAX_LISTED;
  const blockers = why.blocked_by.slice(0, MAX_LISTED).map(jobLink);
  return [
    h("p", {}, ...explained(sentence(forPage(why.text)))),
    blockers.length > 0 &&
      h("p", { class: "row" }, "Blocked by", ...blockers, rest > 0 && `and ${rest} more`),
    onTheTimeline(why),
  ];
}

/** The scheduler speaks of waits and goes by time limits, and the timeline shows what came of it. */
function onTheTimeline({ reason, estimated_start: estimate }: Why): Child {
  const job = selectedJob();
  if (!job || reason === null) return null;
  const reservation = state.moment?.reservations.find(({ id }) => id === job.id);
  const [reserved, guess] = [reservation?.start ?? null, reservation?.likely_start ?? null];
  const start = job.runs.find((run) => run.start > state.time)?.start;
  const differs = estimate !== null && start !== undefined && Math.floor(start) !== estimate;
  const text = [
    reserved !== null && `Its reservation is drawn at ${duration(reserved)}.`,
    guess !== null &&
      `Its reservation is planned for about ${rough(guess)}, which is a prediction.`,
    differs &&
      `Its bar begins at ${duration(start)}, not ${duration(estimate)}: the scheduler cannot know how long jobs really run, or what people will do.`,
  ];
  return text.some(Boolean) && h("p", { class: "muted" }, text.filter(Boolean).join(" "));
}

function runLine(run: Run, waitedFrom: number): HTMLElement {
  const lanes = [...new Set(run.at.map(([lane]) => state.overview?.timeline.lanes[lane]?.label))];
  const place = lanes.length > 8 ? `${lanes.length} lanes` : lanes.join(", ");
  const traits = traitsOf(run, run.borrowed.length > 0).join(", ");
  return h(
    "li",
    { class: "row" },
    `Runs ${duration(run.start)} to ${duration(run.end)} on ${place}${traits && ` (${traits})`}`,
    run.preempted_by !== null && h("span", {}, "for ", jobLink(run.preempted_by)),
    waitedFrom < run.start && waitLink(waitedFrom),
  );
}

function waitLink(from: number): HTMLElement {
  const attributes = { class: "link", "data-key": `wait ${from}` };
  return button(`Go to its wait at ${duration(from)}`, () => seek(from), attributes);
}

function story(job: Job): Child[] {
  const facts = {
    User: `${userOf(job)} (${job.account})`,
    "Asks for": job.asks,
    "Time limit": limitOf(job),
    Submitted: duration(job.submit),
    "First wait": waitOf(job),
  };
  const items = Object.entries(facts).map(([name, value]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value)),
  );
  const runs = job.runs
    .slice(0, MAX_LISTED)
    .map((run, index) => runLine(run, job.runs[index - 1]?.end ?? job.submit));
  const never =
    runs.length === 0 && h("li", { class: "row" }, "It never starts.", waitLink(job.submit));
  return [h("dl", { class: "facts" }, ...items), h("ul", {}, ...runs, never)];
}

export function inspector(): HTMLElement {
  const title = h("h2");
  const why = h("div", { class: "why" });
  const details = h("div", { class: "stack tight" });
  watch(["selected", "overview"], () => {
    const job = selectedJob();
    fill(title, job && swatch(job.user), job ? jobTitle(job) : "Why?");
    const prompt = "Choose any job, on the timeline or in the queue, to see why it waits or runs.";
    fill(details, ...(job ? story(job) : [h("p", { class: "muted" }, prompt)]));
  });
  watch(["why"], () => fill(why, ...(state.why ? explanation(state.why) : [])));
  watch(["why", "asked"], () => {
    if (!state.asked || !state.why) return;
    reveal(why);
    update({ asked: false });
  });
  watch(["playing"], () => why.setAttribute("aria-live", state.playing ? "off" : "polite"));
  return h(
    "section",
    { class: "card inspector", "aria-label": "Selected job" },
    title,
    why,
    details,
  );
}
