//! Why a node with room may still not take a job. A job must be sure to end, going by its time
//! limit, before a window for maintenance or someone else's desk hours begin.

use super::{Node, Window};
use crate::job::Spec;
use crate::prelude::*;
use crate::units::{Span, Time};

/// More windows and desk hours than these in a row count as "never".
const MAX_SKIPPED: usize = 64;

/// Why a node is closed to a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClosedReason<'a> {
    /// The node's `users` leaves the job's user out.
    NotListed,
    /// The job came from an untrusted node, and would gain an admin's or coordinator's rights.
    Trusted,
    /// The job is longer than the longest gap between the named user's desk hours.
    TooLong(&'a Name, Span),
    /// The node has declined the job before, for this reason.
    PassedOver(&'a str),
    /// The node lacks the very folder that the job was submitted from.
    OtherFolder,
    /// What the job wrote in an earlier run is on these nodes.
    FilesOn(&'a [Name]),
    Window(&'a Window),
    /// The job would run into the named user's desk hours, which begin and end at these times.
    DeskHours(&'a Name, (Time, Time)),
}

impl ClosedReason<'_> {
    /// When the closure begins and ends, if time alone will lift it.
    pub fn times(self) -> Option<(Time, Time)> {
        match self {
            ClosedReason::Window(window) => Some((window.from, window.until)),
            ClosedReason::DeskHours(_, times) => Some(times),
            _ => None,
        }
    }
}

impl Node {
    /// Why the node is closed to a job that starts at `start`. Without a `start`, only permanent
    /// reasons count. With [`Time::NEVER`], so do those that hold until further notice.
    pub fn closed_reason<'a>(
        &'a self,
        spec: &'a Spec,
        start: Option<Time>,
    ) -> Option<ClosedReason<'a>> {
        if self.users.as_ref().is_some_and(|users| !users.contains(&spec.user)) {
            return Some(ClosedReason::NotListed);
        }
        if spec.from_untrusted && self.trusted {
            return Some(ClosedReason::Trusted);
        }
        let desk = self.desk.as_ref().filter(|desk| desk.user != spec.user);
        let limit = spec.request.time_limit;
        if let Some(desk) = desk
            && limit.unwrap_or(Span(u64::MAX)) > desk.hours.longest_gap()
        {
            return Some(ClosedReason::TooLong(&desk.user, desk.hours.longest_gap()));
        }
        let start = start?;
        if !spec.snapshot && spec.lacks_folder_on(&self.name) {
            return Some(ClosedReason::OtherFolder);
        }
        if spec.has_files_elsewhere(&self.name) {
            return Some(ClosedReason::FilesOn(&spec.returns_to));
        }
        if let Some((_, why)) = spec.passed_over.iter().find(|(node, _)| *node == self.name) {
            return Some(ClosedReason::PassedOver(why));
        }
        let window =
            self.windows.iter().find(|window| window.until > start).map(ClosedReason::Window);
        let hours = desk.and_then(|desk| {
            Some(ClosedReason::DeskHours(&desk.user, desk.hours.next(start, self.zone)?))
        });
        let first = window.into_iter().chain(hours).min_by_key(|closure| closure.times())?;
        let (from, _) = first.times()?;
        (from < start.after_limit(limit)).then_some(first)
    }

    /// The first time from `start` on at which the node is open to the job.
    pub fn next_opening(&self, spec: &Spec, mut start: Time) -> Option<Time> {
        for _ in 0..MAX_SKIPPED {
            match self.closed_reason(spec, Some(start)) {
                Some(closure) => start = closure.times()?.1,
                None => return Some(start),
            }
        }
        None
    }
}
