// The bookings that have not ended, the soonest first, and the link to their calendar.

import type { BookingView } from "../api";
import { card, h } from "../dom";
import { plural } from "../format";
import type { Cluster, Panel } from "./cluster";
import { listing, remark, row } from "./listing";
import { patch } from "./patch";

const HEADINGS = ["Booking", "For", "Cards", "When"];
const BORROWING = "Anyone may borrow a booked card until those who booked it need it. ";

/** As `until 16:00` or `from Thu 4 Mar 09:00`. */
export function nextChange({ active, from, until }: BookingView, { date }: Cluster): string {
  return active ? `until ${date(until)}` : `from ${date(from)}`;
}

function when(booking: BookingView, cluster: Cluster): string {
  if (booking.active) return `now, ${nextChange(booking, cluster)}`;
  return [booking.from, booking.until].map(cluster.date).join(" to ");
}

function rows(booking: BookingView, cluster: Cluster): HTMLElement[] {
  const { name, holders, gpus, cards, every, notes } = booking;
  const own = row(
    HEADINGS,
    [h("strong", {}, name)],
    [holders],
    [plural(gpus, "GPU"), h("small", {}, cards.join(", "))],
    [when(booking, cluster), every && h("small", {}, `every ${every}, in the lab's time`)],
  );
  return [own, ...notes.map((note) => remark(HEADINGS, `Booking ${name} ${note}.`))];
}

export function bookings(): Panel {
  const table = h("div");
  const feed = h("a", { href: "./bookings.ics", type: "text/calendar" }, "Calendar feed");
  const element = card(
    "Bookings",
    "bookings",
    table,
    h("p", { class: "muted" }, BORROWING, feed, ": subscribe to this address in your calendar."),
  );
  const show = (cluster: Cluster) => {
    element.hidden = cluster.bookings.length === 0;
    const all = cluster.bookings.flatMap((booking) => rows(booking, cluster));
    patch(table, listing("Bookings", HEADINGS, all));
  };
  return { element, show };
}
