//! Fitting the bookings in a set of rules to jobs that were not written with them.

use super::runner::Runner;
use super::scenario::{Scenario, SimJob};
use crate::config::{ConfigError, Zone};
use crate::job::NO_BOOKING;
use crate::prelude::*;
use crate::state::State;
use crate::units::Time;
use crate::view;

impl Scenario {
    /// Dates the start as in a scenario's own file, unless it has a date already, and refuses a
    /// booking that cannot be kept. A lab's history is not refused: its rules may hold bookings that
    /// are long over, and whose cards are gone.
    pub(super) fn with_bookings_checked(mut self) -> Result<Scenario, ConfigError> {
        if self.machines.is_none() {
            if self.zone == Zone::default() {
                self.zone = self.config.simulated_zone();
            }
            State::check_bookings_in(
                &self.config,
                None,
                Some(&BTreeMap::new()),
                Time(0),
                self.zone,
            )?;
        }
        Ok(self)
    }

    /// Whether these rules have a booking of this name that the job could still wait for, if it
    /// names this account.
    pub(super) fn may_name_booking(&self, job: &SimJob, account: Option<&str>, name: &str) -> bool {
        let (config, accounts) = (&self.config, &self.config.accounts);
        let Some(nth) = config.booking_named(name) else { return name == NO_BOOKING };
        let booking = &config.bookings[nth];
        let is_in = |booked: &Name| match account {
            Some(account) => accounts.is_within(account, booked),
            None => {
                accounts.is_within(&accounts.default_of(&job.user), booked)
                    || accounts.has_member(booked, &job.user)
            }
        };
        let is_holder = booking.users.contains(&job.user) || booking.account.iter().any(is_in);
        is_holder && booking.next_start(job.at, self.zone).is_some()
    }

    /// What a reader should know of how recorded jobs meet these rules.
    pub fn replay_notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.unavailable_names_note());
        if self.config.bookings.is_empty() {
            return notes;
        }
        if self.machines.is_none() {
            let start = if self.zone == Zone::default() {
                "a Monday".into()
            } else {
                format!("Monday {}", self.zone.local(Time(0)).date())
            };
            notes.push(format!("for the bookings, the first job comes at 00:00 on {start}"));
        }
        for booking in view::bookings(&Runner::new(self).state, Time(0)) {
            notes.extend(
                booking.notes.iter().map(|note| format!("booking {} {note}", booking.name)),
            );
        }
        notes
    }
}
