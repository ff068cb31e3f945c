//! All that the state machine can tell a caller, as typed values with their numbers. Each is worded
//! here and only when it is displayed, so a check that nobody reads the answer of builds no text.

mod bookings;
mod denial;
mod ending;
mod hardware;
mod note;
mod rights;
mod rules;

pub(crate) use bookings::{BookingNote, beginning, cards_of, holders};
pub(crate) use denial::{Denial, NamedRule, StateConflict};
pub(crate) use hardware::{Shortage, confinement, kept_off_by_folder, out_of_use, troubles};
pub(crate) use note::Note;
pub(crate) use rights::{Allowed, Operation};
pub(crate) use rules::{describe_limit, holders_of, limit_code};
