// The scenario's bookings, in text.
import type { Booking } from "../api";
import { disclosure, fill, h, table } from "../dom";
import { duration } from "../format";
import { state, watch } from "../store";

function when({ every, times: [[from, until] = [0, 0]] }: Booking): string {
  return every
    ? `every ${every}, from ${duration(from)}`
    : `${duration(from)} to ${duration(until)}`;
}

export function bookingTable(bookings: Booking[]): HTMLElement {
  const rows = bookings.map((one) => [
    h("strong", {}, one.name),
    one.holders,
    one.cards,
    when(one),
  ]);
  return table("Bookings", ["Booking", "For", "Cards", "When"], rows);
}

export function bookingsPanel(): HTMLElement {
  const body = h("div");
  const element = disclosure("Bookings", body);
  watch(["overview"], () => {
    const bookings = state.overview?.timeline.bookings ?? [];
    element.hidden = bookings.length === 0;
    fill(body, bookingTable(bookings));
  });
  return element;
}
