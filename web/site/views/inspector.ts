// The selected job: why it is where it is at the present moment, and its whole story.
import type { Job, Run, Why } from "../api";
import { button, type Child, fill, h } from "../dom";
import { duration, jobTitle, limitOf, sentence, waitOf } from "../format";
import { seek, select } from "../playhead";
import { selectedJob, state, userOf, watch } from "../store";
import { traitsOf } from "../timeline/background";
import { swatch } from "../timeline/legend";

const MAX_LISTED = 12;

function jobLink(id: number): Child {
  const job = state.jobs.get(id);
  return job && button(jobTitle(job), () => select(id), { class: "link", "data-key": `job ${id}` });
}

function explanation(why: Why): Child[] {
  const rest = why.blocked_by.length - MAX_LISTED;
  const blockers = why.blocked_by.slice(0, MAX_LISTED).map(jobLink);
  return [
    h("p", {}, sentence(why.text)),
    blockers.length > 0 &&
      h("p", { class: "row" }, "Blocked by", ...blockers, rest > 0 && `and ${rest} more`),
  ];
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
  watch(["playing"], () => why.setAttribute("aria-live", state.playing ? "off" : "polite"));
  return h(
    "section",
    { class: "card inspector", "aria-label": "Selected job" },
    title,
    why,
    details,
  );
}
