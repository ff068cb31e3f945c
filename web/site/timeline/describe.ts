// Says in words what a bar or a booking shows.
import { duration, limitOf, waitOf } from "../format";
import { traitsOfBar } from "./background";
import type { Clock } from "./clock";
import type { Booked } from "./frame";
import type { Bar } from "./layout";

type Described = Pick<Bar, "job" | "run" | "borrowed" | "expected">;

function timesOf({ job, run, expected }: Described, clock: Clock): string {
  const start = clock.at(run.start);
  // A run with no limit is drawn to the timeline's edge, which says nothing of when it will end.
  const endless = job.limit === null && (expected || run.outcome === "running");
  const span = endless ? `from ${start}` : `${start} to ${clock.at(run.end)}`;
  const wait = expected
    ? `would wait ${duration(run.start - job.submit, 2)}`
    : `waited ${waitOf(job)}`;
  return `${span} · limit ${limitOf(job)} · ${wait}`;
}

export function describeBar(bar: Described, users: string[], clock: Clock): string[] {
  const { user, asks } = bar.job;
  return [`${users[user]} · ${asks}`, timesOf(bar, clock), traitsOfBar(bar).join(" · ")];
}

export function describeBooked({ booking, from, until }: Booked, clock: Clock): string[] {
  const { holders, cards, every } = booking;
  const times = `${clock.at(from)} to ${clock.at(until)}`;
  return [`for ${holders} · ${cards}`, every ? `${times} · every ${every}` : times];
}
