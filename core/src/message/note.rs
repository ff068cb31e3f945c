//! What a caller should know of a command that was carried out, and the reasons that records keep.

use super::bookings::beginning;
use super::denial::Denial;
use super::rules::{cannot_forward, describe_limit};
use crate::config::{Booking, Config, Exclusion, Partition, Scope, as_written};
use crate::forward::Unforwardable;
use crate::job::{Job, JobRef, Spec};
use crate::prelude::*;
use crate::schedule::Breach;
use crate::units::Span;
use crate::words::{counted, enumerated, listed};

/// A note is no error. The derive only keeps each text beside its values.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Note<'a> {
    #[error("{}", partition_closed(.0, .1, .2))]
    PartitionClosed(&'a Config, &'a Partition, &'a Spec),
    #[error("without --time, the job's limit is {0}, the most that the {1} allows")]
    TimeLimitImposed(Span, &'a Scope),
    #[error("as it is{}, the job cannot run in partition {partition}", if *.lacks_time { " and without --time" } else { "" })]
    NeverRunsIn { partition: &'a Name, lacks_time: bool },
    #[error("{}", cannot_forward(.0, .1, .2, .3))]
    CannotForward(&'a Config, &'a Spec, &'a Partition, Unforwardable),
    #[error("the job may borrow from {} and be preempted; {}. With --no-requeue it never borrows",
        listed(.lenders), after_preemption(.spec, *.grace))]
    MayBorrow { spec: &'a Spec, grace: Span, lenders: BTreeSet<&'a Name> },
    #[error("the job may be preempted by one of a higher tier or QOS; {}", after_preemption(.spec, *.grace))]
    MayBeOutranked { spec: &'a Spec, grace: Span },
    #[error(
        "the job may be preempted by one of a higher tier or QOS; it then has {grace} to save its work, \
        and ends, since partition {partition} cancels such jobs"
    )]
    MayBeCancelled { partition: &'a Name, grace: Span },
    #[error("the job may borrow from booking {}, which {}, and be preempted when a holder needs it; {}",
        .booking.name, beginning(*.wait), after_preemption(.spec, *.grace))]
    MayBorrowBooked { spec: &'a Spec, grace: Span, booking: &'a Booking, wait: Span },
    #[error("the job waits: booking {} {}, and a job with --no-requeue gets its cards only with a --time that ends before it",
        .0.name, beginning(*.1))]
    KeptOffBooked(&'a Booking, Span),
    #[error("the job waits for booking {}, which {}", .0.name, beginning(*.1))]
    AwaitsBooking(&'a Booking, Span),
    #[error("this {}'s budget is spent: {}. Unless it is raised, the job waits until it renews on {:?} {renews}",
        .config.period, describe_limit(.config, *.breach, .spec), .renews.weekday())]
    BudgetSpent { config: &'a Config, breach: Breach, spec: &'a Spec, renews: jiff::civil::Date },
    #[error("without --time, the --signal warning comes only if the job is preempted")]
    WarningWithoutLimit,
    #[error(
        "warning: the job has no time limit, so --resume does nothing until it gets one with --time"
    )]
    ResumeWithoutLimit,
    #[error(
        "the job does not run again once it has used its input or written to a pipe, unless it has --requeue"
    )]
    RerunsWithPipes,

    #[error("job {} is cancelled: {}", .0.label(), .0.ending_note().unwrap_or_default())]
    Cancelled(&'a Job),
    #[error("job {0} is past its new limit, and is being stopped")]
    PastNewLimit(JobRef),
    #[error("left {} unchanged", counted(*.0, "running task"))]
    RunningUnchanged(usize),
    #[error("the job is no longer what was promoted, and loses its promotion")]
    PromotionLost,
    #[error("job {0} still goes first: a promotion does not pass a higher tier or QOS")]
    StillOutranked(JobRef),
    #[error("{0} is silent, so that is lost; send it again once it is back")]
    SignalLost(&'a Name),
    #[error("{0} is silent, so that takes effect when it is back")]
    NodeSilent(&'a Name),
    #[error("{0} cannot be reached, so that takes effect when it can")]
    ClusterUnreachable(&'a Name),

    #[error("on {}, {} may run on; `rota requeue` would move {}",
        .0, enumerated("job", .1), if .1.len() == 1 { "it" } else { "them" })]
    JobsRunOn(&'a Name, Vec<JobRef>),
    #[error("{0} was not drained")]
    NotDrained(&'a Name),
    #[error("{} still has a window for maintenance in {}", .0, .1.rough())]
    WindowRemains(&'a Name, Span),

    #[error("{streak} jobs in a row failed on it, the last being job {} of {}{}",
        .last.label(), .last.spec.user, .why.map(|why| format!(" ({why})")).unwrap_or_default())]
    FailureStreak { streak: u32, last: &'a Job, why: Option<&'a str> },
    #[error("it can never start, now that {0} has joined: {1}")]
    RefusedLate(&'a Name, Denial<'a>),
    #[error("{0} refused it: {1}")]
    RefusedByCluster(&'a Name, &'a str),
    #[error("someone on {0}")]
    RemoteUser(&'a Name),
    #[error("a card was unfit when it was to start")]
    CardUnfit,
    #[error("a node lacked the folder that it was submitted from")]
    FolderLacking,
    #[error("the name of its output file was taken")]
    OutputTaken,
}

fn partition_closed(config: &Config, partition: &Partition, spec: &Spec) -> String {
    let (Partition { name, place, .. }, Spec { user, account, .. }) = (partition, spec);
    let rest = match config.exclusion(partition, spec) {
        Some(Exclusion::Account) | None => {
            let open = listed(partition.accounts.iter().flatten());
            format!("account {account}, only to {open} ({place})")
        }
        Some(Exclusion::User) => {
            let open = listed(as_written(partition.users.as_deref().unwrap_or_default()));
            format!("{user}, only to {open} ({place})")
        }
        Some(Exclusion::Member(own)) if own.is_empty() => {
            format!("{user}, whom account {account} gives no partition")
        }
        Some(Exclusion::Member(own)) => {
            format!("{user}, whose --partition in account {account} can only be {}", listed(own))
        }
        Some(Exclusion::NoMember) => format!("{user}, who is in no account"),
    };
    format!("partition {name} is not open to {rest}")
}

fn after_preemption(spec: &Spec, grace: Span) -> String {
    // Such a job is a notebook's kernel, whose input is its tie to the editor.
    let fate = if !spec.requeueable || spec.is_tied_to_client() {
        "ends"
    } else if (spec.pipes.input || spec.pipes.output) && !spec.repeats_pipes {
        "fails if it has used its pipes, unless it has --requeue"
    } else {
        "starts over later"
    };
    format!("it then has {grace} to save its work, and {fate}")
}
