// The jobs, and the search among them. The search is kept in the page's address, for a bookmark.

import type { JobLists } from "../api";
import { button, card, field, form, h, input, option } from "../dom";
import type { Cluster, Panel } from "./cluster";
import { jobTables } from "./jobs";
import { patch } from "./patch";
import { Question } from "./question";
import { Explanation } from "./why";

const MAX_SEARCH_LENGTH = 200;
const ESTIMATES =
  "Expected starts go by time limits, and likely ones by each user's past runs. " +
  "Both move as jobs end or arrive. Click a job for the full reason.";

export class Queue implements Panel {
  readonly element: HTMLElement;
  private readonly words = input({
    type: "search",
    placeholder: "Name, id or user",
    maxlength: MAX_SEARCH_LENGTH,
    input: () => this.search(this.user),
  });
  private readonly people = h("select", { change: () => this.search(this.people.value) });
  private readonly clear = button("Show all", () => this.showJobsOf(""));
  private readonly tables = h("div", { class: "stack" });
  private readonly found = new Question<JobLists>(() => this.draw());
  private readonly why = new Explanation(() => this.draw());
  private cluster: Cluster | null = null;
  private user: string;

  constructor() {
    const address = new URLSearchParams(location.search);
    this.user = address.get("user") ?? "";
    this.words.value = (address.get("find") ?? "").slice(0, MAX_SEARCH_LENGTH);
    const fields = [field("Find a job", this.words), field("Person", this.people), this.clear];
    const controls = form({ class: "row bottom", role: "search" }, () => this.ask(), ...fields);
    this.element = card("Queue", "", controls, this.tables);
  }

  get isSearching(): boolean {
    return this.user !== "" || this.words.value.trim() !== "";
  }

  show(cluster: Cluster): void {
    this.cluster = cluster;
    this.why.ask(this.why.job);
    this.ask();
  }

  focus(): void {
    this.element.scrollIntoView();
    this.words.focus({ preventScroll: true });
  }

  /** An empty name is everyone's. */
  showJobsOf(user: string): void {
    this.words.value = "";
    this.search(user);
    this.element.scrollIntoView();
  }

  private search(user: string): void {
    this.user = user;
    const pairs = Object.entries({ user, find: this.words.value }).filter(([, value]) => value);
    const address = new URL(location.href);
    address.search = new URLSearchParams(pairs).toString();
    history.replaceState(null, "", address);
    this.ask();
  }

  private ask(): void {
    const search = encodeURIComponent(`${this.user}:${this.words.value.trim()}`);
    this.found.ask(this.isSearching ? `jobs/${search}` : null);
    this.draw();
  }

  private toggle(id: number): void {
    this.why.ask(this.why.job === id ? null : id);
    this.draw();
    this.tables.querySelector<HTMLElement>(`[data-key="${id}"]`)?.focus({ preventScroll: true });
  }

  private draw(): void {
    const { cluster, isSearching } = this;
    if (!cluster) return;
    const names = new Set([...cluster.people.map(({ name }) => name), this.user].filter(Boolean));
    patch(this.people, option("", "Everyone"), ...[...names].map((name) => option(name)));
    if (this.people.value !== this.user) this.people.value = this.user;
    this.clear.hidden = !isSearching;
    const lists = isSearching ? this.found.answer : cluster;
    const { error } = this.found;
    // The last tables stay until the answer comes, so that the page does not jump at each key.
    this.tables.setAttribute("aria-busy", String(!lists && !error));
    if (error) patch(this.tables, h("p", { class: "bad" }, `The search failed. ${error}`));
    if (!lists) return;
    const tables = jobTables(lists, this.why, (id) => this.toggle(id));
    const none = isSearching
      ? !tables.some(Boolean) &&
        "No job matches, among those that wait, run or have run in the past day."
      : lists.waiting.length === 0 && "No job is waiting.";
    const say = (text: string | false) => text && h("p", { class: "muted" }, text);
    patch(this.tables, say(none), ...tables, say(lists.waiting.length > 0 && ESTIMATES));
  }
}
