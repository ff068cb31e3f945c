//! The scheduler's reasons, in Slurm's codes.

use super::{Obstacle, Reason, Survey};
use crate::job::{Job, Rank};
use crate::message::limit_code;
use crate::prelude::*;
use crate::schedule::Wait;

impl Survey<'_> {
    pub fn reason_and_code(&self, job: &Job) -> Option<(Reason, Cow<'static, str>)> {
        self.obstacle(job).map(|obstacle| (obstacle.reason(), self.code(job, obstacle)))
    }

    fn code(&self, job: &Job, obstacle: Obstacle) -> Cow<'static, str> {
        Cow::Borrowed(match obstacle {
            Obstacle::Hold if job.hold.as_ref().is_some_and(|hold| hold.rank == Rank::User) => {
                "JobHeldUser"
            }
            Obstacle::Hold => "JobHeldAdmin",
            Obstacle::Detached => "JobHeldUser",
            Obstacle::Dependency | Obstacle::Pass(Wait::Singleton) => "Dependency",
            Obstacle::BeginTime => "BeginTime",
            Obstacle::Pass(Wait::Booking) => "Reservation",
            Obstacle::Remote(reason) => {
                match job.sent.as_ref().and_then(|sent| sent.id.and(sent.reason.clone())) {
                    Some(code) => return code.into(),
                    None if reason == Reason::NodeUnavailable => "ReqNodeNotAvail",
                    None if reason == Reason::Limit => "QOSResourceLimit",
                    None => "None",
                }
            }
            Obstacle::Preempting => "Resources",
            Obstacle::Pass(Wait::Resources)
                if self.first_short.values().any(|&first| first == job.id) =>
            {
                "Resources"
            }
            Obstacle::Pass(
                Wait::Resources | Wait::Priority { .. } | Wait::LimitReserved { .. },
            ) => "Priority",
            Obstacle::Pass(Wait::Unavailable) if self.can_never_start(job) => "BadConstraints",
            Obstacle::Pass(Wait::Unavailable) => "ReqNodeNotAvail",
            Obstacle::Pass(Wait::Throttle(_)) => "JobArrayTaskLimit",
            Obstacle::Pass(Wait::Limit(breach)) => {
                return limit_code(&self.state.config().limits[breach.limit]).into();
            }
        })
    }
}
