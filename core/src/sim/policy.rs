//! A scenario's `[policy]`, between its jobs and the scheduler.

use alloc::rc::Rc;
use core::cell::RefCell;

use super::ScenarioSource;
use super::scenario::{JobCopy, SimJob};
use crate::config::{Config, ConfigError, Role, ScriptText};
use crate::job::{JobOptions, Refusal};
use crate::policy::{CallMode, CaseResult, Cases, Origin, Policy, PolicyHost};
use crate::prelude::*;
use crate::state::State;
use crate::units::Time;

pub(super) struct ScenarioPolicy {
    policy: Policy,
    host: Rc<dyn PolicyHost>,
    /// Decisions, by job and copy. Playback runs the scenario again, and must get what the first run got.
    outcomes: RefCell<BTreeMap<(usize, u32), Result<JobOptions, Refusal>>>,
}

impl ScenarioPolicy {
    /// `None` if no script decides anything.
    pub fn new(config: &Config, source: &ScenarioSource) -> Result<Option<Rc<Self>>, ConfigError> {
        let mut rules = config.policy.clone();
        rules.scripts.retain(|&role, _| role != Role::Shadow && !source.skips_policy);
        let Some(place) = rules.scripts.values().next().map(|script| script.place.clone()) else {
            return Ok(None);
        };
        let host = source.policy_host.clone().ok_or(ConfigError {
            place,
            message: "a [policy] needs Lua, which is not loaded here".into(),
        })?;
        let policy = Policy::load(&rules, &*host)?;
        Ok(Some(Rc::new(ScenarioPolicy { policy, host, outcomes: RefCell::default() })))
    }

    /// The options that the script lets this copy of the scenario's job at `entry` go on with.
    pub fn apply(
        &self,
        state: &State,
        now: Time,
        job: &SimJob,
        options: &JobOptions,
        JobCopy { entry, copy }: JobCopy,
    ) -> Result<JobOptions, Refusal> {
        // Copies arrive together, so only the list of jobs can differ between them.
        let key = (entry, if self.policy.mentions("slurm.jobs") { copy } else { 0 });
        let decide = || {
            let origin = Origin::synthetic(&job.user, !job.interactive);
            let question =
                crate::policy::synthetic_submission(state, &self.policy, now, &origin, options);
            let role = self.policy.role_for(state.config(), &job.user, options.account.as_deref());
            self.policy
                .decide(&*self.host, role, &question, options, CallMode::DryRun)
                .outcome_with_line()
        };
        self.outcomes.borrow_mut().entry(key).or_insert_with(decide).clone()
    }

    pub fn check(&self, cases: &Cases) -> Vec<CaseResult> {
        cases.run(&self.policy, &*self.host, CallMode::DryRun)
    }

    /// The script, if it is written in the scenario.
    pub fn inline(&self) -> Option<&str> {
        match &self.policy.rules.scripts.get(&Role::Main)?.text {
            ScriptText::Inline(text) => Some(text),
            ScriptText::File { .. } => None,
        }
    }
}

impl fmt::Debug for ScenarioPolicy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.policy.fmt(f)
    }
}
