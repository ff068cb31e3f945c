//! A clock that reads as wall time and runs on the boot clock, so that setting the date neither
//! fires a timer nor stalls one.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::{Timestamp, Zoned, tz::TimeZone};
use rota_core::config::Zone;
use rota_core::units::Time;
use rustix::time::{ClockId, clock_gettime};

/// Smaller differences between the two clocks are noise from reading them one after the other.
const MIN_STEP_MS: i64 = 2000;

/// The clock is stored, so that a step is also seen if it came while the server was away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clock {
    pub boot_id: String,
    /// The wall time of the boot.
    pub booted_ms: i64,
}

pub fn wall_time() -> Time {
    #[cfg(test)]
    if let Some(time) = super::simulated::with(|host| host.wall_time) {
        return time;
    }
    Time(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
}

/// This machine's time zone, from the start of the month that holds the given time.
pub fn zone(time: Time) -> Zone {
    const OVER_A_MONTH_MS: i64 = 33 * 24 * 3_600_000;
    let zone = TimeZone::system();
    let from = (time.0 as i64).saturating_sub(OVER_A_MONTH_MS).max(0);
    let from = Timestamp::from_millisecond(from).unwrap_or_default();
    let millis = |offset: jiff::tz::Offset| i64::from(offset.seconds()) * 1000;
    let changes = zone
        .following(from)
        .map(|next| (Time(next.timestamp().as_millisecond() as u64), millis(next.offset())));
    Zone::new(millis(zone.to_offset(from)), changes)
}

pub fn uptime_ms() -> i64 {
    #[cfg(test)]
    if let Some(uptime) = super::simulated::with(|host| host.uptime_ms) {
        return uptime;
    }
    let uptime = clock_gettime(ClockId::Boottime);
    uptime.tv_sec * 1000 + uptime.tv_nsec / 1_000_000
}

impl Clock {
    pub fn new() -> Clock {
        #[cfg(test)]
        if let Some(boot_id) = super::simulated::with(|host| host.boots.to_string()) {
            return Clock { boot_id, booted_ms: wall_time().0 as i64 - uptime_ms() };
        }
        let boot_id =
            std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Clock { boot_id: boot_id.trim().into(), booted_ms: wall_time().0 as i64 - uptime_ms() }
    }

    pub fn now(&self) -> Time {
        self.at_uptime(uptime_ms())
    }

    pub fn at_uptime(&self, uptime_ms: i64) -> Time {
        Time(self.booted_ms.saturating_add(uptime_ms).max(0) as u64)
    }

    /// If the wall clock has been set, follows it and says by how many milliseconds.
    pub fn follow_step(&mut self) -> Option<i64> {
        let step = wall_time().0 as i64 - self.now().0 as i64;
        if step.abs() < MIN_STEP_MS {
            return None;
        }
        self.booted_ms += step;
        Some(step)
    }
}

pub fn local(time: Time) -> Zoned {
    Timestamp::from_millisecond(time.0.try_into().unwrap_or(i64::MAX))
        .unwrap_or(Timestamp::MAX)
        .to_zoned(TimeZone::system())
}
