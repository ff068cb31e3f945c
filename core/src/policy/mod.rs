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

pub use call::{Answers, Call, Entry, Manner, PolicyHost, Program, Question, Ruling, Script};
pub(crate) use cases::CaseTable;
pub use cases::{CaseResult, Cases};
pub use codes::{name_of as code_name, words_for as code_words};
pub use dry_run::SlurmCommand;
pub use fields::{Fields, Origin, shown};
pub use lab::LabFacts;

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
    pub ruling: Ruling,
    pub outcome: Result<JobOptions, Refusal>,
}

impl Policy {
    /// Fails unless every script loads.
    pub fn load(rules: &PolicyRules, host: &dyn PolicyHost) -> Result<Policy, ConfigError> {
        let mut policy = Policy { rules: rules.clone(), scripts: BTreeMap::new() };
        for (&role, source) in &rules.scripts {
            policy.scripts.insert(role, policy.load_one(source, host)?);
        }
        Ok(policy)
    }

    pub fn load_one(
        &self,
        source: &ScriptSource,
        host: &dyn PolicyHost,
    ) -> Result<Script, ConfigError> {
        let program = match &source.text {
            ScriptText::File { path, beside } => host.read(beside, path),
            ScriptText::Inline(text) => Ok(Program {
                main: INLINE_NAME.into(),
                files: [(INLINE_NAME.into(), text.clone())].into(),
            }),
        };
        let checked = program.and_then(|program| {
            let (script, question) = (Script::new(program, &self.rules), Question::default());
            let fault =
                host.run(&self.call(&script, Entry::Check, &question, Manner::Rehearsal)).error;
            fault.map_or(Ok(script), |why| Err(format!("the policy does not load: {why}")))
        });
        checked.map_err(|message| ConfigError { place: source.place.clone(), message })
    }

    /// The same rules with this one script for everyone.
    pub fn with_only(&self, program: Program) -> Policy {
        Policy {
            rules: self.rules.clone(),
            scripts: [(Role::Main, Script::new(program, &self.rules))].into(),
        }
    }

    /// Whether any script could look at something that is costly to show it.
    pub fn mentions(&self, word: &str) -> bool {
        self.scripts.values().any(|script| script.mentions(word))
    }

    /// The role of the script that decides on this user's job.
    pub fn role_for(&self, config: &Config, user: &str, account: Option<&str>) -> Role {
        let account = account.map_or_else(|| config.accounts.default_of(user), Into::into);
        let is_named = self.rules.canary_users.iter().any(|name| **name == *user)
            || self
                .rules
                .canary_accounts
                .iter()
                .any(|name| config.accounts.is_within(&account, name));
        if is_named && self.scripts.contains_key(&Role::Canary) { Role::Canary } else { Role::Main }
    }

    pub fn call<'a>(
        &'a self,
        script: &'a Script,
        entry: Entry<'a>,
        question: &'a Question,
        manner: Manner,
    ) -> Call<'a> {
        Call { rules: &self.rules, script, entry, question, manner }
    }

    /// Fields that were stored under another `gres_spelling`, as they would be shown now.
    pub fn respelled(&self, mut fields: Fields) -> Fields {
        for (_, value) in fields
            .iter_mut()
            .filter(|(name, _)| name.starts_with("tres_per") || name.ends_with("_per_tres"))
        {
            *value =
                value.as_str().map_or(value.clone(), |list| self.rules.spelling.of(list).into());
        }
        fields
    }

    /// Where the role has no script, the job passes as it is.
    pub fn decide(
        &self,
        host: &dyn PolicyHost,
        role: Role,
        question: &Question,
        options: &JobOptions,
        manner: Manner,
    ) -> Decision {
        let ruling = self
            .scripts
            .get(&role)
            .map(|script| host.run(&self.call(script, Entry::Judge, question, manner)));
        let mut ruling = ruling.unwrap_or_default().tidied();
        if ruling.code != 0 {
            let said = ruling.messages.join("\n");
            let why = if said.is_empty() {
                format!("the lab's submit policy refuses the job ({})", code_name(ruling.code))
            } else {
                said
            };
            return Decision {
                outcome: Err(Refusal::About(Topic::Policy(ruling.code), why)),
                ruling,
            };
        }
        let outcome = match ruling
            .error
            .clone()
            .map_or_else(|| amend::apply(options, question, &mut ruling), Err)
        {
            Ok(options) => Ok(options),
            Err(why) => {
                ruling = Ruling { error: Some(why), ..ruling }.tidied();
                match self.rules.on_error {
                    OnError::Accept => Ok(options.clone()),
                    OnError::Refuse => Err(Refusal::About(
                        Topic::Policy(codes::ERROR),
                        "the lab's submit policy failed on this job, so it is refused; an admin finds the line in `rota audit`".into(),
                    )),
                }
            }
        };
        Decision { ruling, outcome }
    }
}

impl Decision {
    /// For those who may see where the script failed.
    pub fn outcome_with_line(self) -> Result<JobOptions, Refusal> {
        self.outcome.map_err(|refusal| match self.ruling.error {
            Some(why) => Refusal::About(
                refusal.topic(),
                format!("the submit policy failed, so the job is refused: {why}"),
            ),
            None => refusal,
        })
    }
}
