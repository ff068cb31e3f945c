// Turns figures into words, in the notation that scenarios use.
import type { Job, Metrics } from "./api";

const UNITS = { d: 86400, h: 3600, m: 60, s: 1 };

/** As `1h30m`, keeping at most `parts` units from the largest on. */
export function duration(seconds: number, parts = 4): string {
  let left = Math.round(seconds);
  const units = Object.entries(UNITS).filter(([, size]) => size <= left);
  let text = "";
  for (const [unit, size] of units.slice(0, parts)) {
    if (left >= size) text += `${Math.floor(left / size)}${unit}`;
    left %= size;
  }
  return text || "0s";
}

/** The two largest units, rounded as `rota sim` and `why` round them. */
export function rough(seconds: number): string {
  const whole = Math.round(seconds);
  const step = whole >= UNITS.d ? UNITS.h : whole >= UNITS.h ? UNITS.m : UNITS.s;
  return duration(Math.round(whole / step) * step);
}

/** As `rota sim` prints a fraction: a value just between two goes to the even one. */
function fixed(value: number, digits: number): string {
  const scale = 10 ** digits;
  const isBetween = (value * 2 ** (digits + 1)) % 2 === 1;
  return (isBetween ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(digits);
}

/** A bare number is minutes, as in a scenario. */
export function parseDuration(typed: string): number | null {
  const text = typed.toLowerCase().replace(/\s/g, "");
  if (/^\d+$/.test(text)) return Number(text) * 60;
  if (!/^(\d+(\.\d+)?[dhms])+$/.test(text)) return null;
  let seconds = 0;
  for (const [, amount, unit] of text.matchAll(/([\d.]+)([dhms])/g)) {
    seconds += Number(amount) * UNITS[unit as keyof typeof UNITS];
  }
  return Math.round(seconds);
}

export const count = (amount: number) => amount.toLocaleString("en");
export const plural = (amount: number, noun: string) =>
  `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const words = (name: string) => name.replaceAll("_", " ");
export const sentence = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);
export const jobTitle = (job: Job) => `${job.name} #${job.label}`;
export const limitOf = (job: Job) => (job.limit === null ? "none" : duration(job.limit));

export function waitOf(job: Job): string {
  const first = job.runs[0];
  return first ? duration(first.start - job.submit) : "never started";
}

export const METRICS: [key: keyof Metrics, label: string, show: (value: number) => string][] = [
  ["gpu_utilisation", "GPU utilisation", (value) => `${fixed(value * 100, 1)}%`],
  ["mean_wait", "Mean wait", duration],
  ["p95_wait", "95% start within", duration],
  ["max_wait", "Longest wait", duration],
  ["mean_bounded_slowdown", "Mean slowdown", (value) => fixed(value, 2)],
  ["makespan", "All done in", duration],
  ["preemptions", "Preemptions", count],
  ["jobs", "Jobs", count],
];
