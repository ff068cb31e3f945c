//! Why a command is refused. A [`Denial`] borrows from the state, and becomes a [`Refusal`] as it
//! leaves.

use super::bookings::{cards_of, holders};
use super::hardware::{confinement, impossible, shortage_topic};
use super::note::Note;
use super::rules::{
    admins, cannot_forward, describe_limit, exceeds_alone, limit_code, overseers_of,
};
use crate::cluster::Node;
use crate::config::{Booking, Config, Owner, Partition};
use crate::forward::Unforwardable;
use crate::job::{JobId, JobRef, JobState, MAX_CONDITIONS, Refusal, Spec, Topic};
use crate::prelude::*;
use crate::schedule::{Breach, Inputs, PlacementRequest};
use crate::words::{counted, listed, printable, suggestion};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Denial<'a> {
    #[error("give --immediate or --hold, not both")]
    ImmediateAndHold,
    #[error("--parallel limits the tasks of an array; give --array, --grid or --each too")]
    ParallelWithoutArray,
    #[error("a job with --no-requeue never runs again, so it cannot have --retries or --resume")]
    RerunsForbidden,
    #[error("you have {max} separate jobs waiting, which is the most; an --array counts as one")]
    TooManyRecords { max: u64 },
    #[error("a job's name has 1 to {max} bytes")]
    NameLength { max: usize },
    #[error("a job needs a node")]
    NoNodes,
    #[error("a job depends on at most {MAX_CONDITIONS} others; use an array")]
    TooManyConditions,
    #[error("job {0} would wait for itself; name other jobs")]
    Cycle(JobRef),

    #[error("there is no account `{}`; {} is in {}", .1.account, .1.user, accounts_of(.0, .1))]
    UnknownJobAccount(&'a Config, &'a Spec),
    #[error("{} is not in account {}, only in {}; {} can add them",
        .1.user, .1.account, accounts_of(.0, .1), overseers_of(.0, &.1.account))]
    NotMember(&'a Config, &'a Spec),
    #[error("{user} has been removed from this lab; {} can let them in again with `rota user add {user}`", admins(.config))]
    Barred { config: &'a Config, user: &'a Name },
    #[error(
        "account {account} has {user} through {group}; take them out of that unix group, or bar them with `rota user remove`"
    )]
    MemberByGroup { user: &'a str, account: &'a str, group: &'a Name },
    #[error("there is no QOS `{}`; account {} may ask for {}", .spec.qos, .spec.account, listed(.granted))]
    UnknownQos { spec: &'a Spec, granted: BTreeSet<&'a str> },
    #[error("account {} may not ask for QOS {}, only for {}; {} can grant it",
        .spec.account, .spec.qos, listed(.granted), admins(.config))]
    QosNotGranted { config: &'a Config, spec: &'a Spec, granted: BTreeSet<&'a str> },
    #[error("there is no partition `{}`{}", .1, suggestion(.1, .0.partitions.iter().map(|one| &*one.name)))]
    UnknownPartition(&'a Config, &'a Name),
    /// With the first of the partitions that are closed to the job.
    #[error("{}; {} can change that",
        .2.map(|closed| Note::PartitionClosed(.0, closed, .1).to_string()).unwrap_or_default(), admins(.0))]
    NoOpenPartition(&'a Config, &'a Spec, Option<&'a Partition>),
    #[error("there is no booking `{}`{}", printable(.1), suggestion(.1, .0.bookings.iter().map(|one| &*one.name)))]
    UnknownBooking(&'a Config, &'a str),
    #[error("booking {0} has ended; with --booking none, a job runs outside it")]
    BookingOver(&'a str),
    #[error("booking {} is for {}, and not for {} in account {}", .0.name, holders(.0), .1.user, .1.account)]
    NotHolder(&'a Booking, &'a Spec),
    /// With the booking's position in the rules.
    #[error("the job asks for {}, and does not fit that booking in partition {}; it has {}",
        .1.request, listed(.1.partitions.iter()), cards_of(.0.nodes(), *.2))]
    BeyondBooking(Inputs<'a>, &'a Spec, usize),
    #[error("its partition is gone")]
    PartitionGone,
    #[error("{}", impossible(.0.jobs.cluster(), &PlacementRequest::new(.0.config, .1, .2)))]
    NoHardware(Inputs<'a>, &'a Arc<Spec>, &'a Partition),
    #[error("{}", exceeds_alone(.0, *.1, .2))]
    ExceedsLimit(&'a Config, Breach, &'a Spec),
    #[error("{}", cannot_forward(.0, .1, .2, .3))]
    CannotForward(&'a Config, &'a Spec, &'a Partition, Unforwardable),
    #[error("there is no room for {}: {}, with {} now",
        counted(*.added, "more job"), describe_limit(.config, *.breach, .spec), .breach.used)]
    QueueFull { config: &'a Config, breach: Breach, spec: &'a Spec, added: u64 },
    /// Another refusal, for hardware that the caller's node lacks and the job may not leave it for.
    #[error("{refusal}. {}", confinement(.node, .user))]
    Confined { refusal: Refusal, node: &'a Name, user: &'a Name },

    #[error("name a job, or give --user, --account or --name")]
    NothingSelected,
    #[error("name the jobs or arrays whose failures are meant")]
    FailedWithoutJobs,
    #[error("nothing to change; give a job option, such as --time 2h")]
    NothingToChange,
    #[error("use `rota hold` to hold a job")]
    HoldByUpdate,
    #[error("--array and --immediate cannot be changed; cancel the job and submit it again")]
    FixedOption,
    #[error("--snapshot is taken at submission; submit the job again to take one")]
    SnapshotByUpdate,
    #[error("--image and --mount cannot be changed; submit the job again")]
    ImageByUpdate,
    #[error("job {0} is no array, so it has no tasks for --parallel to limit")]
    NoArray(JobRef),
    #[error("that is more than a limit allows: {}", describe_limit(.0, *.1, .2))]
    TimeOverLimit(&'a Config, Breach, &'a Spec),

    #[error("there is no node `{}`{}", printable(.1), suggestion(.1, .0.iter().map(|node| &*node.name)))]
    UnknownNode(&'a [Node], &'a str),
    #[error("a reason has at most {max} bytes")]
    ReasonLength { max: usize },
    #[error("a window must last some time")]
    EmptyWindow,
    #[error("that time has passed")]
    PastWindow,
    #[error("{node} has {max} windows already")]
    TooManyWindows { node: &'a str, max: usize },
    #[error("{0} answers again; drain it, and requeue its jobs")]
    NodeAnswers(&'a str),
    #[error("{0} is up; drain it, and requeue its jobs")]
    NodeUp(&'a str),
    #[error("{user} is not among the `users` of {node}")]
    NotNodeUser { user: &'a Name, node: &'a Name },

    #[error("there is no account `{}`{}", .1, suggestion(.1, .0.accounts.all.keys().map(|name| &**name)))]
    UnknownAccount(&'a Config, &'a str),
    #[error("account {0} exists already")]
    AccountExists(&'a str),
    #[error("account {account} cannot be removed while account {child} is below it")]
    AccountHasChild { account: &'a str, child: &'a Name },
    #[error("account {} cannot be removed while it owns part of {} ({})", .0.account, .0.node, .0.place)]
    AccountOwns(&'a Owner),
    #[error("account {} cannot be removed while it has booking {}; `rota unbook {}` removes that", .0, .1.name, .1.name)]
    AccountBooked(&'a str, &'a Booking),
    #[error("account {} cannot be removed while partition {} names it ({})", .0, .1.name, .1.place)]
    AccountInPartition(&'a str, &'a Partition),
    #[error("{rule} cannot be removed while it has jobs: {}. Keep it until they have ended, or cancel them", listed(.jobs))]
    RuleInUse { rule: NamedRule<'a>, jobs: BTreeSet<JobId> },
}

/// A part of the configuration that a job names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NamedRule<'a> {
    #[error("account {0}")]
    Account(&'a Name),
    #[error("partition {0}")]
    Partition(&'a Name),
    #[error("`forward` of partition {0}")]
    Forward(&'a Name),
    #[error("QOS {0}")]
    Qos(&'a Name),
}

impl From<Denial<'_>> for Refusal {
    fn from(denial: Denial) -> Refusal {
        let text = denial.to_string();
        let topic = match denial {
            Denial::TooManyRecords { .. } => Topic::Limit("AssocMaxSubmitJobLimit".into()),
            Denial::UnknownJobAccount(..) | Denial::NotMember(..) => Topic::Account,
            Denial::Barred { .. } => Topic::Forbidden,
            Denial::UnknownQos { .. } | Denial::QosNotGranted { .. } => Topic::Qos,
            Denial::UnknownPartition(_, name) => Topic::Partition(name.clone()),
            Denial::NoOpenPartition(..) => Topic::PartitionAccess,
            Denial::UnknownBooking(..) | Denial::BookingOver(_) => Topic::Booking,
            Denial::NotHolder(..) => Topic::BookingAccess,
            Denial::BeyondBooking(..) => Topic::Hardware,
            Denial::NoHardware(Inputs { config, jobs, .. }, spec, partition) => {
                shortage_topic(jobs.cluster(), &PlacementRequest::new(config, spec, partition))
            }
            Denial::ExceedsLimit(config, breach, _) | Denial::QueueFull { config, breach, .. } => {
                Topic::Limit(limit_code(&config.limits[breach.limit]))
            }
            Denial::Confined { refusal, .. } => refusal.topic(),
            Denial::PartitionGone | Denial::CannotForward(..) | Denial::TimeOverLimit(..) => {
                return Refusal::Impossible(text);
            }
            _ => return Refusal::Invalid(text),
        };
        Refusal::About(topic, text)
    }
}

fn accounts_of(Config { accounts, .. }: &Config, spec: &Spec) -> String {
    listed(accounts.all.keys().filter(|name| accounts.has_member(name, &spec.user)))
}

/// Why a job's state does not allow a command.
#[derive(Clone, Copy)]
pub(crate) enum StateConflict {
    Forwarded,
    Queued,
    NoRequeue,
    Cancelling,
    Ended,
    NotHeld,
    NotStarted,
    Started,
    HoldWhileRunning,
    ChangeWhileRunning,
    ChangeAfterEnd,
}

impl StateConflict {
    pub fn refusal(self, verb: &'static str, job: JobRef, state: JobState) -> Refusal {
        let way_out = match self {
            Self::Forwarded => {
                "it has been forwarded to another cluster, and can only be cancelled from here"
            }
            Self::Queued => "it is in the queue already",
            Self::NoRequeue => "it has --no-requeue",
            Self::Cancelling => "it is being cancelled; let it end first",
            Self::Ended => "it has already ended",
            Self::NotHeld => "it is not held",
            Self::NotStarted => "it has not started",
            Self::Started => "it has started",
            Self::HoldWhileRunning => "it has started; `rota requeue --hold` stops it and holds it",
            Self::ChangeWhileRunning => {
                "only --time and --name can change while it runs, and the counts --parallel, --retries and --resume"
            }
            Self::ChangeAfterEnd => {
                "it has ended; `rota requeue` puts it back in the queue, and takes the same options"
            }
        };
        Refusal::WrongState { verb, job, state, way_out }
    }
}
