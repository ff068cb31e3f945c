// How a timeline writes its times: as time gone by, or as a clock on the wall shows them.
import { duration } from "../format";

export interface Clock {
  /** Added to a time before it is rounded, so that ticks fall on round local times. */
  phase: number;
  /** For the axis. */
  tick(time: number): string;
  /** For the playhead. */
  present(time: number): string;
  /** For a sentence. */
  at(time: number): string;
}

export const ELAPSED: Clock = {
  phase: 0,
  tick: duration,
  present: (time) => duration(time, 3),
  at: duration,
};

const style = (options: Intl.DateTimeFormatOptions) =>
  new Intl.DateTimeFormat("en-GB", options).format;
const minute = style({ timeStyle: "short" });
const second = style({ timeStyle: "medium" });
const day = style({ weekday: "short", day: "numeric", month: "short" });

/** In the browser's time zone. `origin` is time 0, in seconds since the epoch. */
export function wallClock(origin: number, now: number): Clock {
  const date = (time: number) => new Date((origin + time) * 1000);
  return {
    phase: origin - date(now).getTimezoneOffset() * 60,
    tick(time) {
      const moment = date(time);
      if (moment.getSeconds() > 0) return second(moment);
      return minute(moment) === "00:00" ? day(moment) : minute(moment);
    },
    present: (time) => `now ${minute(date(time))}`,
    at(time) {
      const moment = date(time);
      return day(moment) === day(date(now)) ? minute(moment) : `${day(moment)} ${minute(moment)}`;
    },
  };
}
