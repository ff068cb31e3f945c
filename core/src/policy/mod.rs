//! Submit policies: Slurm's `job_submit.lua`, between a job's options and [`State::submit`].
//!
//! This module says what a script is shown and what follows from its answer. A [`PolicyHost`] runs
//! the Lua, so that the server can do that off the scheduler's thread. Limits and rights are checked
//! afterwards, on the options as the script left them.
//!
//! [`State::submit`]: crate::state::State::submit

mod amend;
mod call;
mod cases;
mod codes;
mod dry_run;
mod expect;
mod fields;
mod gpus;
mod lab;

use serde_json::Value;

pub use call::{
    Answers, Call, CallMode, Entry, PolicyHost, Program, Question, Script, ScriptResult,
};
pub(crate) use cases::CaseTable;
pub use cases::{CaseResult, Cases};
pub use codes::{code_name, code_words};
pub use dry_run::{SlurmCommand, synthetic_update};
pub use fields::{Fields, Origin, shown};
pub use lab::{ClusterFacts, cluster_facts, job_record, synthetic_submission};

use crate::config::{Config, ConfigError, OnError, PolicyRules, Role, ScriptSource, ScriptText};
use crate::job::{JobOptions, Refusal, Topic};
use crate::prelude::*;

/// What messages call a script that is written in the configuration.
const INLINE_NAME: &str = "policy";

/// A lab's scripts, loaded.
#[derive(Clone, Debug)]
pub struct Policy {
    pub rules: PolicyRules,
    pub scripts: BTreeMap<Role, Script>,
}

/// A script's answer, and what it makes of the job.
#[derive(Clone, Debug)]
pub struct Decision {
    pub result: ScriptResult,
    pub outcome: Result<JobOptions, Refusal>,
}

impl Policy {
    /// Loads the scripts that the rules name, and fails unless all of them load.
    pub fn load(rules: &PolicyRules, host: &dyn PolicyHost) -> Result<Policy, ConfigError> {
        Policy::load_for_cases(rules, host, &[])
    }

    /// A script may use `io` and `os` while it loads. It then has to load with the answers of one
    /// of the cases, and each case loads it afresh with its own.
    pub fn load_for_cases(
        rules: &PolicyRules,
        host: &dyn PolicyHost,
        answers: &[&Answers],
    ) -> Result<Policy, ConfigError> {
        let mut policy = Policy { rules: rules.clone(), scripts: BTreeMap::new() };
        for (&role, source) in &rules.scripts {
            policy.scripts.insert(role, policy.load_given(source, host, answers)?);
        }
        Ok(policy)
    }

    pub fn load_one(
        &self,
        source: &ScriptSource,
        host: &dyn PolicyHost,
    ) -> Result<Script, ConfigError> {
        self.load_given(source, host, &[])
    }

    fn load_given(
        &self,
        source: &ScriptSource,
        host: &dyn PolicyHost,
        answers: &[&Answers],
    ) -> Result<Script, ConfigError> {
        let program = match &source.text {
            ScriptText::File { path, beside } => host.read(beside, path),
            ScriptText::Inline(text) => Ok(Program {
                main: INLINE_NAME.into(),
                files: [(INLINE_NAME.into(), text.clone())].into(),
            }),
        };
        let fault = |message| ConfigError { place: source.place.clone(), message };
        let script = Script::new(program.map_err(fault)?, &self.rules);
        let error_with = |answers: &Answers| {
            let question = Question { answers: answers.clone(), ..Question::default() };
            host.run(&self.call(&script, Entry::Check, &question, CallMode::DryRun)).error
        };
        let none = Answers::default();
        let (first, others) = answers.split_first().map_or((&none, answers), |(a, b)| (*a, b));
        match error_with(first) {
            Some(why) if others.iter().all(|other| error_with(other).is_some()) => {
                Err(fault(format!("the policy does not load: {why}")))
            }
            _ => Ok(script),
        }
    }

    /// The same rules with this one script for everyone.
    pub fn with_only(&self, program: Program) -> Policy {
        let script = Script::new(program, &self.rules);
        Policy { rules: self.rules.clone(), scripts: [(Role::Main, script)].into() }
    }

    /// Whether any script may use this fact, which is costly to gather.
    pub fn mentions(&self, word: &str) -> bool {
        self.scripts.values().any(|script| script.mentions(word))
    }

    /// The role of the script that decides on this user's job.
    pub fn role_for(&self, config: &Config, user: &str, account: Option<&str>) -> Role {
        let account = account.map_or_else(|| config.accounts.default_of(user), Into::into);
        let PolicyRules { canary_users, canary_accounts, .. } = &self.rules;
        let groups = &config.roster().groups;
        let is_in = |group: &Name| groups.get(group).is_some_and(|members| members.contains(user));
        let is_named = canary_users.iter().any(|name| **name == *user || is_in(name))
            || canary_accounts.iter().any(|name| config.accounts.is_within(&account, name));
        if is_named && self.scripts.contains_key(&Role::Canary) { Role::Canary } else { Role::Main }
    }

    pub fn call<'a>(
        &'a self,
        script: &'a Script,
        entry: Entry<'a>,
        question: &'a Question,
        mode: CallMode,
    ) -> Call<'a> {
        Call { rules: &self.rules, script, entry, question, mode }
    }

    /// Fields that were stored under another `gres_spelling`, as they would be shown now.
    pub fn respelled(&self, mut fields: Fields) -> Fields {
        for (name, value) in &mut fields {
            if let Value::String(list) = value
                && (name.starts_with("tres_per") || name.ends_with("_per_tres"))
            {
                *list = self.rules.spelling.of(list);
            }
        }
        fields
    }

    /// Runs the role's script on a job. If the role has no script, the job passes as it is.
    pub fn decide(
        &self,
        host: &dyn PolicyHost,
        role: Role,
        question: &Question,
        options: &JobOptions,
        mode: CallMode,
    ) -> Decision {
        let run = |script| host.run(&self.call(script, Entry::Decide, question, mode));
        let mut result = self.scripts.get(&role).map(run).unwrap_or_default().sanitized();
        let refusal = |code, why| Err(Refusal::About(Topic::Policy(code), why));
        if result.code != 0 {
            let mut why = result.messages.join("\n");
            if why.is_empty() {
                why =
                    format!("the lab's submit policy refuses the job ({})", code_name(result.code));
            }
            return Decision { outcome: refusal(result.code, why), result };
        }
        if result.error.is_none() {
            match amend::apply(options, question, &mut result) {
                Ok(options) => return Decision { result, outcome: Ok(options) },
                Err(why) => result.error = Some(why),
            }
        }
        let outcome = match self.rules.on_error {
            OnError::Accept => Ok(options.clone()),
            OnError::Refuse => {
                let why = "the lab's submit policy failed on this job, so it is refused; \
                    an admin finds the line in `rota audit`";
                refusal(codes::ERROR, why.into())
            }
        };
        Decision { result: result.sanitized(), outcome }
    }
}

impl Decision {
    /// The outcome for someone who may see where the script failed.
    pub fn outcome_with_line(self) -> Result<JobOptions, Refusal> {
        self.outcome.map_err(|refusal| match self.result.error {
            Some(why) => Refusal::About(
                refusal.topic(),
                format!("the submit policy failed, so the job is refused: {why}"),
            ),
            None => refusal,
        })
    }
}
