// Assembles the live page, and says so when what it shows is out of date.
import "../styles/base.css";
import "../styles/timeline.css";
import "../styles/live.css";
import type { Live } from "../api";
import { h, refresh } from "../dom";
import icon from "../icon.svg";
import { wallClock } from "../timeline/clock";
import { bookings } from "./bookings";
import { cards } from "./cards";
import { clusterOf } from "./cluster";
import { nodes } from "./nodes";
import { poll } from "./poll";
import { queue } from "./queue";
import { summary } from "./summary";
import { Timeline } from "./timeline";

const panels = [summary(), nodes(), new Timeline(), cards(), queue(), bookings()];
const main = h("main", { class: "stack", hidden: true }, ...panels.map(({ element }) => element));
const banner = h("div", { class: "messages", role: "alert" });
const status = h("small", { class: "freshness" }, "Connecting…");
const name = h("span", {}, h("strong", {}, "Rota"), " live");
const brand = h("div", { class: "brand" }, h("img", { src: icon, alt: "" }), name);
document.body.append(h("header", {}, brand, status), banner, main);

/** The server's time at its last answer, in seconds since the epoch. */
let answered: number | null = null;

function show(live: Live): void {
  const cluster = clusterOf(live);
  for (const panel of panels) panel.show(cluster);
  answered = live.origin + live.now;
  main.hidden = false;
  main.classList.remove("outdated");
  status.textContent = `Updated ${new Date(answered * 1000).toLocaleTimeString("en-GB")}`;
  refresh(banner);
}

function fail({ message }: Error): void {
  const age =
    answered === null
      ? ""
      : ` This is how things stood at ${wallClock(0, Date.now() / 1000).at(answered)}.`;
  const text = h("div", {}, h("strong", {}, message), `${age} The page keeps trying.`);
  refresh(banner, h("div", { class: "message error" }, text));
  main.classList.add("outdated");
  status.textContent = "Not connected";
  document.title = "Not connected · Rota live";
}

poll(show, fail);
