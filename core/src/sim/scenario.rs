//! A scenario: a lab's rules, with jobs, actions and what is expected of them.

use super::ScenarioSource;
use super::expect::{ActionExpect, JobExpect};
use super::policy::Gate;
use super::tables::ScenarioFile;
use crate::config::{Config, ConfigError, File, Zone};
use crate::hardware::Hardware;
use crate::job::{Action, ArraySpec, Dependency, JobOptions, NORMAL_QOS};
use crate::policy::CaseResult;
use crate::prelude::*;
use crate::units::{Span, Time};
use alloc::boxed::Box;
use alloc::rc::Rc;

/// What a result calls the scenario when it cites a line, wherever the text came from.
pub const SCENARIO_NAME: &str = "scenario";

pub(super) const MAX_JOBS: u64 = 2_000_000;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub title: Option<String>,
    pub(super) config: Config,
    pub(super) jobs: Arc<Vec<SimJob>>,
    pub(super) actions: Arc<[SimAction]>,
    pub(super) gate: Option<Rc<Gate>>,
    /// What came of its `[[cases]]`.
    pub(super) cases: Vec<CaseResult>,
    /// Its jobs come from a record of the past, made under rules that need not be these.
    pub(super) recorded: bool,
    /// For a lab's own history, what its real nodes have.
    pub(super) machines: Option<BTreeMap<Name, Hardware>>,
    /// Where in the week it begins, for desk hours.
    pub zone: Zone,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SimJob {
    /// What actions and dependencies may call it, after a `#`.
    pub id: Option<u64>,
    pub user: Name,
    pub at: Time,
    /// One for all its copies and tasks, or one for each.
    pub work: Vec<Work>,
    pub count: u32,
    /// A policy sees it without a script.
    pub interactive: bool,
    pub options: JobOptions,
    pub dependency: Option<Dependency<String>>,
    /// With where it is written.
    pub expect: Option<Box<(String, JobExpect)>>,
}

/// What a job does if it is left to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Work {
    pub runs: Span,
    pub exit_code: u8,
}

#[derive(Clone, Debug)]
pub(super) struct SimAction {
    pub when: When,
    pub user: Name,
    /// `None` asks why.
    pub action: Option<Action>,
    pub jobs: Vec<String>,
    pub expect: Option<(String, ActionExpect)>,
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

    /// How many jobs it submits.
    pub fn size(&self) -> u64 {
        self.jobs.iter().map(SimJob::size).sum()
    }

    /// How many cards and nodes it has.
    pub fn lanes(&self) -> usize {
        self.config
            .nodes
            .values()
            .flat_map(|node| &node.simulated)
            .map(|node| node.cards.len().max(1))
            .sum()
    }

    /// The same jobs and actions under other rules. Rules that name no node keep the present ones.
    pub fn under(&self, rules: &ScenarioSource) -> Result<Scenario, ConfigError> {
        let mut config = rules.read::<File>()?.config(rules, self.machines.is_none())?;
        if config.nodes.is_empty() {
            config.nodes = self.config.nodes.clone();
        }
        Ok(Scenario {
            gate: Gate::new(&config, rules)?,
            cases: Vec::new(),
            config: equipped(config, self.machines.as_ref())?,
            ..self.clone()
        })
    }

    /// The options that a job is submitted with. A recorded job does without an account, partition
    /// or QOS that these rules do not give it, as its user would.
    pub(super) fn options<'a>(&self, job: &'a SimJob) -> Cow<'a, JobOptions> {
        let (config, mut options) = (&self.config, Cow::Borrowed(&job.options));
        if !self.recorded {
            return options;
        }
        if job
            .options
            .account
            .as_ref()
            .is_some_and(|name| !config.accounts.has_member(name, &job.user))
        {
            options.to_mut().account = None;
        }
        if let Some(list) = &job.options.partition {
            let is_known = |name: &&str| config.partition(name).is_some();
            if !list.split(',').all(|name| is_known(&name)) {
                let known: Vec<&str> = list.split(',').filter(is_known).collect();
                options.to_mut().partition = (!known.is_empty()).then(|| known.join(","));
            }
        }
        if job
            .options
            .qos
            .as_ref()
            .is_some_and(|qos| qos != NORMAL_QOS && !config.qos.contains_key(&**qos))
        {
            options.to_mut().qos = None;
        }
        options
    }

    /// What its jobs named and had to do without.
    pub fn concessions(&self) -> Option<String> {
        let mut lacking = BTreeSet::new();
        for job in self.jobs.iter() {
            let (asked, got) = (&job.options, self.options(job));
            let pairs = [
                ("account", &asked.account, &got.account),
                ("partition", &asked.partition, &got.partition),
                ("QOS", &asked.qos, &got.qos),
            ];
            let changed = pairs.into_iter().filter(|(_, asked, got)| asked != got);
            lacking.extend(changed.filter_map(|(kind, asked, _)| Some((kind, asked.as_ref()?))));
        }
        let names = lacking.iter().map(|(kind, name)| format!("{kind} {name}"));
        (!lacking.is_empty()).then(|| {
            format!(
                "jobs that named {} get the default, since the rules do not give them that",
                crate::words::listed(names)
            )
        })
    }
}

/// The configuration with each real node simulated as it is.
pub(super) fn equipped(
    mut config: Config,
    machines: Option<&BTreeMap<Name, Hardware>>,
) -> Result<Config, ConfigError> {
    for (name, hardware) in machines.into_iter().flatten().filter(|(_, hardware)| hardware.cpus > 0)
    {
        config
            .nodes
            .entry(name.clone())
            .or_default()
            .simulated
            .get_or_insert_with(|| hardware.clone());
    }
    config.check_nodes(&[])?;
    Ok(config)
}
