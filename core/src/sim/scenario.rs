//! A scenario: a lab's rules, with jobs, actions and what is expected of them.

use alloc::boxed::Box;
use alloc::rc::Rc;

use super::ScenarioSource;
use super::expect::{ActionExpect, JobExpect};
use super::policy::ScenarioPolicy;
use super::tables::ScenarioFile;
use crate::config::{Config, ConfigError, File, Zone, is_group};
use crate::hardware::Hardware;
use crate::job::{Action, ArraySpec, Dependency, JobOptions, NORMAL_QOS};
use crate::policy::CaseResult;
use crate::prelude::*;
use crate::units::{Span, Time};
use crate::words::listed;

/// What a result calls the scenario when it cites a line, wherever the text came from.
pub const SCENARIO_NAME: &str = "scenario";

pub(super) const MAX_JOBS: u64 = 2_000_000;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub title: Option<String>,
    pub(super) config: Config,
    pub(super) jobs: Arc<Vec<SimJob>>,
    pub(super) actions: Arc<[SimAction]>,
    pub(super) policy: Option<Rc<ScenarioPolicy>>,
    /// The results of the `[[cases]]`.
    pub(super) cases: Vec<CaseResult>,
    /// Whether the jobs come from a record of the past, made under rules that need not be these.
    pub(super) recorded: bool,
    /// For a lab's own history, what its real nodes have.
    pub(super) machines: Option<BTreeMap<Name, Hardware>>,
    /// Where in the calendar time 0 lies, for desk hours and budgets.
    pub zone: Zone,
}

/// One entry of a scenario's jobs. It is submitted `count` times, and each copy may be an array.
#[derive(Clone, Debug, Default)]
pub(super) struct SimJob {
    /// What actions and dependencies may call the job, after a `#`.
    pub id: Option<u64>,
    pub user: Name,
    pub at: Time,
    /// One for all its copies and tasks, or one for each.
    pub work: Vec<Work>,
    pub count: u32,
    /// Whether a policy sees the job as having no script.
    pub interactive: bool,
    pub options: JobOptions,
    pub dependency: Option<Dependency<String>>,
    pub expect: Option<Box<Located<JobExpect>>>,
}

/// One submission of a [`SimJob`].
#[derive(Clone, Copy)]
pub(super) struct JobCopy {
    /// A position in `Scenario::jobs`.
    pub entry: usize,
    pub copy: u32,
}

/// A value, with the file and line where it is written.
#[derive(Clone, Debug)]
pub(super) struct Located<T> {
    pub place: String,
    pub value: T,
}

/// What a job does if it is left to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Work {
    pub runs: Span,
    /// The code of a run that fails, or 0 if none does.
    pub exit_code: u8,
    /// Only this many runs fail. With 0, they all do if there is an exit code.
    pub failures: u32,
    /// How long a run that fails lasts, if not as long as `runs`.
    pub fails_after: Option<Span>,
}

#[derive(Clone, Debug)]
pub(super) struct SimAction {
    pub when: When,
    pub user: Name,
    /// `None` asks why.
    pub action: Option<Action>,
    pub jobs: Vec<String>,
    pub expect: Option<Located<ActionExpect>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum When {
    At(Time),
    /// When this attempt of its one job has lasted so long.
    Into {
        attempt: u32,
        after: Span,
    },
}

impl SimJob {
    pub fn name(&self) -> &str {
        self.options.name.as_deref().unwrap_or("job")
    }

    /// How many jobs each copy is.
    pub fn tasks(&self) -> u32 {
        self.options.array.as_ref().map_or(1, ArraySpec::size)
    }

    pub fn size(&self) -> u64 {
        u64::from(self.count) * u64::from(self.tasks())
    }
}

impl Scenario {
    pub fn read(source: &ScenarioSource) -> Result<Scenario, ConfigError> {
        Ok(source.read::<ScenarioFile>()?.scenario(source)?.0)
    }

    /// Whether a file has the parts that only a scenario may have.
    pub fn is_one(source: &ScenarioSource) -> bool {
        source.read::<File>().is_ok_and(|file| file.scenario_part().is_some())
    }

    /// How many jobs the scenario submits.
    pub fn size(&self) -> u64 {
        self.jobs.iter().map(SimJob::size).sum()
    }

    /// When the first and the last job are submitted.
    pub fn submissions(&self) -> Option<(Time, Time)> {
        let times = self.jobs.iter().map(|job| job.at);
        times.clone().min().zip(times.max())
    }

    /// How many cards there are, with a node that has none counted as one.
    pub fn lanes(&self) -> usize {
        let nodes = self.config.nodes.values().flat_map(|node| &node.simulated);
        nodes.map(|node| node.cards.len().max(1)).sum()
    }

    /// Everyone who submits a job, or whom the rules name.
    pub(super) fn people(&self) -> BTreeSet<&Name> {
        let Config { accounts, admins, bookings, .. } = &self.config;
        let members =
            accounts.all.values().flat_map(|one| one.users.iter().chain(&one.coordinators));
        let holders = bookings.iter().flat_map(|booking| &booking.users);
        let all = self.jobs.iter().map(|job| &job.user).chain(members).chain(admins).chain(holders);
        all.filter(|name| !is_group(name)).collect()
    }

    /// The same jobs and actions under other rules. Rules that name no node keep the present ones.
    pub fn under(&self, rules: &ScenarioSource) -> Result<Scenario, ConfigError> {
        let mut config = rules.read::<File>()?.config(rules, self.machines.is_none())?;
        rules.check_groups_are_declared()?;
        if config.nodes.is_empty() {
            config.nodes = self.config.nodes.clone();
        }
        let scenario = Scenario {
            policy: ScenarioPolicy::new(&config, rules)?,
            cases: Vec::new(),
            config: with_real_nodes(config, self.machines.as_ref())?,
            ..self.clone()
        };
        scenario.with_bookings_checked()
    }

    /// The options that a job is submitted with. A recorded job does without an account, partition,
    /// QOS or booking that these rules do not give it, as its user would.
    pub(super) fn options<'a>(&self, job: &'a SimJob) -> Cow<'a, JobOptions> {
        let mut options = Cow::Borrowed(&job.options);
        if !self.recorded {
            return options;
        }
        let config = &self.config;
        let JobOptions { account, partition, qos, .. } = &job.options;
        if account.as_ref().is_some_and(|name| !config.accounts.has_member(name, &job.user)) {
            options.to_mut().account = None;
        }
        if let Some(list) = partition {
            let is_known = |name: &&str| config.partition(name).is_some();
            if !list.split(',').all(|name| is_known(&name)) {
                let known: Vec<&str> = list.split(',').filter(is_known).collect();
                options.to_mut().partition = (!known.is_empty()).then(|| known.join(","));
            }
        }
        if qos.as_ref().is_some_and(|qos| qos != NORMAL_QOS && !config.qos.contains_key(&**qos)) {
            options.to_mut().qos = None;
        }
        let account = options.account.as_deref();
        if options.booking.as_ref().is_some_and(|name| !self.may_name_booking(job, account, name)) {
            options.to_mut().booking = None;
        }
        options
    }

    /// A note on the accounts, partitions, QOS and bookings that recorded jobs had to do without.
    pub fn unavailable_names_note(&self) -> Option<String> {
        let mut lacking = BTreeSet::new();
        for job in self.jobs.iter() {
            let (asked, got) = (&job.options, self.options(job));
            let pairs = [
                ("account", &asked.account, &got.account),
                ("partition", &asked.partition, &got.partition),
                ("QOS", &asked.qos, &got.qos),
                ("booking", &asked.booking, &got.booking),
            ];
            let changed = pairs.into_iter().filter(|(_, asked, got)| asked != got);
            lacking.extend(changed.filter_map(|(kind, asked, _)| Some((kind, asked.as_ref()?))));
        }
        if lacking.is_empty() {
            return None;
        }
        let names = listed(lacking.iter().map(|(kind, name)| format!("{kind} {name}")));
        Some(format!(
            "jobs that named {names} get the default, since the rules do not give them that"
        ))
    }
}

/// The configuration with each real node simulated as it is.
pub(super) fn with_real_nodes(
    mut config: Config,
    machines: Option<&BTreeMap<Name, Hardware>>,
) -> Result<Config, ConfigError> {
    config.simulate(machines.into_iter().flatten());
    config.check_nodes(&[])?;
    Ok(config)
}
