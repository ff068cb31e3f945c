// The tables of waiting, running and ended jobs. A click on a job's name opens its `why`.

import type { EndedJob, JobLists, QueuedJob, RunningJob } from "../api";
import { button, type Child, h } from "../dom";
import { count, words } from "../format";
import { type Clock, wallClock } from "../timeline/clock";
import { listing, remark, row } from "./listing";
import type { Explanation } from "./why";

const WAITING = ["Job", "User", "Asks for", "Reason", "Place in queue", "Expected start"];
const RUNNING = ["Job", "User", "Asks for", "Where", "Time", "Ends"];
const ENDED = ["Job", "User", "Asks for", "Where", "State", "Ended"];

export function timeLeft({ left, state, preempted_by }: RunningJob): string {
  const time = left === null ? "no time limit" : `up to ${left} left`;
  if (preempted_by !== null) return `being preempted for #${preempted_by}, ${time}`;
  return state === "running" ? time : left === null ? state : `${state}, ${time}`;
}

function startOf({ start, likely_start, wait }: QueuedJob, now: number, clock: Clock): string {
  const at = start ?? likely_start;
  if (at === null) return "unknown";
  const doubt = start === null ? "likely " : "";
  return at <= now ? `${doubt}any moment` : `${doubt}${clock.at(at)}, in ${wait}`;
}

function section(title: string, headings: string[], rows: HTMLElement[], more: number): Child {
  if (rows.length === 0) return null;
  const rest =
    more > 0 && h("p", { class: "muted" }, `And ${count(more)} more. Search to find one.`);
  return h(
    "div",
    { class: "stack tight" },
    h("h3", {}, title),
    listing(title, headings, rows),
    rest,
  );
}

/** `toggle` opens a job's `why`, or closes it. */
export function jobTables(
  lists: JobLists,
  why: Explanation,
  toggle: (id: number) => void,
): Child[] {
  const clock = wallClock(lists.origin, lists.now);
  const live = (
    job: QueuedJob | RunningJob,
    headings: string[],
    tasks: Child,
    ...facts: string[]
  ) => {
    const isOpen = why.job === job.id;
    const opener = button(`${job.name} #${job.label}`, () => toggle(job.id), {
      class: "link",
      title: "Show why",
      "data-key": job.id,
      "aria-expanded": String(isOpen),
    });
    const cells = [job.user, job.asks, ...facts].map((text) => [text]);
    const own = row(headings, [opener, tasks], ...cells);
    return isOpen ? [own, remark(headings, why.view())] : [own];
  };
  const waiting = (job: QueuedJob) => {
    const tasks = job.count > 1 && h("small", {}, ` ${count(job.count)} tasks`);
    const reason = job.reason ? job.detail.replace(job.reason, words(job.reason)) : job.detail;
    return live(job, WAITING, tasks, reason, count(job.position), startOf(job, lists.now, clock));
  };
  const running = (job: RunningJob) =>
    live(job, RUNNING, null, job.detail, job.time, timeLeft(job));
  const ended = (job: EndedJob) => {
    const facts = [job.user, job.asks, job.detail, words(job.state), clock.at(job.end)];
    return row(ENDED, [`${job.name} #${job.label}`], ...facts.map((text) => [text]));
  };
  const unlisted = lists.waiting.reduce((left, job) => left - job.count, lists.waiting_count);
  const earlier = lists.ended_count - lists.ended.length;
  return [
    section("Waiting, in turn", WAITING, lists.waiting.flatMap(waiting), unlisted),
    section("Running", RUNNING, lists.running.flatMap(running), 0),
    section("Ended in the past day", ENDED, lists.ended.map(ended), earlier),
  ];
}
