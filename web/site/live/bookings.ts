// The bookings that have not ended, the soonest first, and the link to their calendar.

import type { BookingView } from "../api";
import { card, h, refresh } from "../dom";
import { plural } from "../format";
import type { Cluster, Panel } from "./cluster";

const HEADINGS = ["Booking", "For", "Cards", "When"];
const BORROWING = "Anyone may borrow a booked card until those who booked it need it. ";

/** As `until 16:00` or `from Thu 4 Mar 09:00`. */
export function nextChange({ active, from, until }: BookingView, { clock, origin }: Cluster) {
  return active ? `until ${clock.at(until - origin)}` : `from ${clock.at(from - origin)}`;
}

function when(booking: BookingView, cluster: Cluster): string {
  if (booking.active) return `now, ${nextChange(booking, cluster)}`;
  return [booking.from, booking.until]
    .map((at) => cluster.clock.at(at - cluster.origin))
    .join(" to ");
}

function rows(booking: BookingView, cluster: Cluster): HTMLElement[] {
  const { name, holders, gpus, cards, every, notes } = booking;
  const facts = [
    [holders],
    [plural(gpus, "GPU"), h("small", {}, cards.join(", "))],
    [when(booking, cluster), every && h("small", {}, `every ${every}, in the lab's time`)],
  ];
  const cells = facts.map((parts, index) =>
    h("td", { "data-heading": HEADINGS[index + 1] ?? "" }, h("div", {}, ...parts)),
  );
  const remarks = notes.map((note) =>
    h("tr", { class: "remark" }, h("td", { colspan: HEADINGS.length }, `Booking ${name} ${note}.`)),
  );
  return [h("tr", {}, h("td", {}, h("strong", {}, name)), ...cells), ...remarks];
}

export function bookings(): Panel {
  const head = h("tr", {}, ...HEADINGS.map((text) => h("th", { scope: "col" }, text)));
  const body = h("tbody");
  const feed = h("a", { href: "./bookings.ics", type: "text/calendar" }, "Calendar feed");
  const element = card(
    "Bookings",
    "turns bookings",
    h("table", { "aria-label": "Bookings" }, h("thead", {}, head), body),
    h("p", { class: "muted" }, BORROWING, feed, ": subscribe to this address in your calendar."),
  );
  const show = (cluster: Cluster) => {
    element.hidden = cluster.bookings.length === 0;
    refresh(body, ...cluster.bookings.flatMap((booking) => rows(booking, cluster)));
  };
  return { element, show };
}
