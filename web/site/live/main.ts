// Assembles the live page, and says so when what it shows is out of date.
import "../styles/base.css";
import "../styles/timeline.css";
import "../styles/live.css";
import type { Live } from "../api";
import { button, h } from "../dom";
import icon from "../icon.svg";
import { wallClock } from "../timeline/clock";
import { bookings } from "./bookings";
import { cards } from "./cards";
import { type Cluster, clusterOf } from "./cluster";
import { nodes, notices } from "./nodes";
import { patch } from "./patch";
import { people } from "./people";
import { poll } from "./poll";
import { Queue } from "./queue";
import { headline, summary } from "./summary";
import { Timeline } from "./timeline";

const queue = new Queue();
const panels = [
  summary(),
  notices(),
  new Timeline(),
  cards(),
  queue,
  people((user) => queue.showJobsOf(user)),
  bookings(),
  nodes(),
];
const main = h("main", { class: "stack", hidden: true }, ...panels.map(({ element }) => element));
const banner = h("div", { class: "messages", role: "alert" });
const status = h("small", { class: "freshness" }, "Connecting…");
const find = button("Find a job", () => queue.focus(), { class: "link", hidden: true });
const name = h("span", {}, h("strong", {}, "Rota"), " live");
const brand = h("div", { class: "brand" }, h("img", { src: icon, alt: "" }), name);
document.body.append(h("header", {}, brand, find, status), banner, main);

/** The server's last answer, and whether a later request has failed. */
let shown: Cluster | null = null;
let hasFailed = false;

const timeOf = ({ origin, now }: Cluster) => wallClock(0, Date.now() / 1000).at(origin + now);

function show(live: Live): void {
  const isFirst = shown === null;
  [shown, hasFailed] = [clusterOf(live), false];
  for (const panel of panels) panel.show(shown);
  main.hidden = find.hidden = false;
  main.classList.remove("outdated");
  const time = new Date((live.origin + live.now) * 1000).toLocaleTimeString("en-GB");
  status.textContent = `Updated ${time}`;
  document.title = `${headline(shown)} · Rota live`;
  patch(banner);
  if (isFirst && queue.isSearching) queue.element.scrollIntoView();
}

function fail({ message }: Error): void {
  const age = shown ? ` This is how things stood at ${timeOf(shown)}.` : "";
  const text = h("div", {}, h("strong", {}, message), `${age} The page keeps trying.`);
  hasFailed = true;
  patch(banner, h("div", { class: "message error" }, text));
  main.classList.add("outdated");
  status.textContent = "Not connected";
  document.title = "Not connected · Rota live";
}

/** A tab's title is read without a look at the page, so it keeps no figure that may be old. */
function pause(): void {
  if (!shown || hasFailed) return;
  main.classList.add("outdated");
  status.textContent = `As of ${timeOf(shown)}, updating…`;
  document.title = "Paused · Rota live";
}

poll({ show, fail, pause });
