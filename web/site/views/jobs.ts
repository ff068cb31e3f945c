// A table of all jobs, a page at a time: the way to any of them without a pointer.
import type { Job } from "../api";
import { button, type Child, disclosure, field, fill, h, input, table } from "../dom";
import { count, duration, jobTitle, limitOf, waitOf, words } from "../format";
import { select } from "../playhead";
import { state, userOf, watch } from "../store";

const PAGE_SIZE = 20;
const HEADINGS = ["Job", "User", "Asks for", "Limit", "Submitted", "Start", "Wait", "End", "State"];

const moment = (time: number | null | undefined) => (time == null ? "never" : duration(time));

function cells(job: Job): Child[] {
  return [
    button(jobTitle(job), () => select(job.id), { class: "link", "data-key": job.id }),
    userOf(job),
    job.asks,
    limitOf(job),
    duration(job.submit),
    moment(job.runs[0]?.start),
    waitOf(job),
    moment(job.end),
    words(job.state),
  ];
}

function matching(filter: string): Job[] {
  const terms = filter.toLowerCase().split(/\s+/);
  return (state.overview?.timeline.jobs ?? []).filter((job) => {
    const text = `${jobTitle(job)} ${userOf(job)} ${job.account} ${words(job.state)}`.toLowerCase();
    return terms.every((term) => text.includes(term));
  });
}

export function jobTable(): HTMLElement {
  let page = 0;
  const filter = input({ type: "search", placeholder: "name, user, account or state", size: 28 });
  const body = h("div");
  const range = h("span", { class: "muted", role: "status" });
  const show = (wanted: number) => {
    if (!element.open) return;
    const jobs = matching(filter.value);
    page = Math.max(0, Math.min(wanted, Math.ceil(jobs.length / PAGE_SIZE) - 1));
    const first = page * PAGE_SIZE;
    const shown = jobs.slice(first, first + PAGE_SIZE);
    fill(body, table("All jobs", HEADINGS, shown.map(cells)));
    const span = `${count(first + 1)} to ${count(first + shown.length)} of ${count(jobs.length)}`;
    range.textContent = shown.length ? span : "No job matches.";
  };
  const pager = h(
    "div",
    { class: "row" },
    button("Previous page", () => show(page - 1)),
    button("Next page", () => show(page + 1)),
    range,
  );
  const element = disclosure(
    "All jobs",
    h(
      "div",
      { class: "stack" },
      h("div", { class: "row bottom" }, field("Filter", filter), pager),
      body,
    ),
  );
  filter.addEventListener("input", () => show(0));
  element.addEventListener("toggle", () => show(page));
  watch(["overview"], () => show(page));
  return element;
}
