//! The submit policy in force, and running its scripts off the engine's thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rota_core::config::{PolicyRules, Role, ScriptText};
use rota_core::job::{JobOptions, Refusal};
use rota_core::policy::{CallMode, Decision, Policy, Program, Question, Script, ScriptResult};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tracing::{info, warn};

use super::audit;
use super::message::{Inbox, Message};
use super::shared::Shared;
use crate::policy::Workers;
use crate::store::Store;
use crate::wire::stored::Programs;

const MAX_CALLS_AT_ONCE: usize = 8;
/// A shadow script that falls further behind misses submissions.
const MAX_SHADOW_BACKLOG: usize = 1000;

pub struct Policies {
    inbox: Inbox,
    policy: Arc<Policy>,
    workers: Arc<Workers>,
    load_errors: Vec<String>,
    calls: Arc<Semaphore>,
    /// Makes the shadow script's calls run one at a time.
    shadow_lock: Arc<Mutex<()>>,
    shadow_backlog: Arc<Semaphore>,
}

/// What the shadow script and the live one made of the same request.
pub struct ShadowResult {
    subject: String,
    live: ScriptResult,
    shadow: ScriptResult,
    _backlog: OwnedSemaphorePermit,
}

impl Policies {
    /// A server must start whatever has become of its scripts. For one that does not load, it takes
    /// the one that last did. Without that, the main script fails on each job, and the others are off.
    pub fn recover(rules: &PolicyRules, store: &mut Store, inbox: Inbox) -> Result<Policies> {
        let (stored, mut good) = (store.programs()?, Programs::default());
        let workers = Workers::default();
        let mut policy = Policy { rules: rules.clone(), scripts: BTreeMap::new() };
        let mut load_errors = Vec::new();
        for (&role, source) in &rules.scripts {
            let loaded = match (policy.load_one(source, &workers), stored.0.get(&role)) {
                (Ok(script), _) => Some(script.program),
                (Err(why), Some(last)) => {
                    load_errors.push(format!("{why}; the script that last loaded stays in force"));
                    Some(last.clone())
                }
                (Err(why), None) => {
                    load_errors.push(format!("{why}; mend it, and run `rota config reload`"));
                    None
                }
            };
            if let Some(program) = loaded {
                good.0.insert(role, program.clone());
                policy.scripts.insert(role, Script::new(program, rules));
            } else if role == Role::Main {
                policy.scripts.insert(role, Script::new(failing_program(&source.text), rules));
            }
        }
        store.put_programs(&good)?;
        Ok(Policies {
            inbox,
            policy: policy.into(),
            workers: workers.into(),
            load_errors,
            calls: Semaphore::new(MAX_CALLS_AT_ONCE).into(),
            shadow_lock: Arc::default(),
            shadow_backlog: Semaphore::new(MAX_SHADOW_BACKLOG).into(),
        })
    }

    pub fn in_force(&self) -> &Policy {
        &self.policy
    }

    /// Why scripts did not load when the server started.
    pub fn load_errors(&self) -> &[String] {
        &self.load_errors
    }

    /// Says whether any script differs from the one that it replaces.
    pub fn replace(&mut self, store: &mut Store, policy: Policy) -> Result<bool> {
        let (old, new) = (Programs::from(&*self.policy), Programs::from(&policy));
        store.put_programs(&new)?;
        self.policy = policy.into();
        Ok(new != old)
    }

    /// Does the work on another thread, and sends the engine the message that it returns.
    pub fn spawn(&self, work: impl FnOnce(&Policy, &Workers) -> Message + Send + 'static) {
        self.spawn_under(Arc::default(), work);
    }

    fn spawn_under(
        &self,
        lock: Arc<Mutex<()>>,
        work: impl FnOnce(&Policy, &Workers) -> Message + Send + 'static,
    ) {
        let (policy, workers) = (self.policy.clone(), self.workers.clone());
        let (inbox, calls) = (self.inbox.clone(), self.calls.clone());
        tokio::spawn(async move {
            let _locked = lock.lock().await;
            let _permit = calls.acquire().await;
            if let Ok(done) = tokio::task::spawn_blocking(move || work(&policy, &workers)).await {
                let _ = inbox.send(done);
            }
        });
    }

    pub fn ask_shadow(
        &self,
        subject: String,
        questions: Vec<Question>,
        options: JobOptions,
        live: ScriptResult,
    ) {
        if !self.policy.scripts.contains_key(&Role::Shadow) {
            return;
        }
        let Ok(_backlog) = self.shadow_backlog.clone().try_acquire_owned() else {
            warn!("shadow: it is {MAX_SHADOW_BACKLOG} submissions behind, and misses {subject}");
            return;
        };
        self.spawn_under(self.shadow_lock.clone(), move |policy, workers| {
            let shadow =
                decide(policy, workers, Role::Shadow, &questions, &options, CallMode::DryRun)
                    .result;
            Message::ShadowDecided(ShadowResult { subject, live, shadow, _backlog }.into())
        });
    }
}

impl ShadowResult {
    /// Tells the admins if the two scripts disagree.
    pub fn record(&self, shared: &mut Shared) -> Result<()> {
        if self.shadow.agrees_with(&self.live) {
            return Ok(());
        }
        let (live, shadow) = (self.live.summary(), self.shadow.summary());
        let what = format!("{} was {live}; the shadow has it {shadow}", self.subject);
        tell_admins(shared, "shadow", what)
    }
}

fn failing_program(text: &ScriptText) -> Program {
    const SOURCE: &str = "error('it did not load when the server started', 0)";
    let main = if let ScriptText::File { path, .. } = text { path } else { "policy" };
    Program { main: main.into(), files: [(main.into(), SOURCE.into())].into() }
}

/// The decision where no script has a say.
pub fn unchanged(options: &JobOptions) -> Decision {
    Decision { result: ScriptResult::default(), outcome: Ok(options.clone()) }
}

/// The tasks of an array may differ, and one update must do for all.
pub fn decide(
    policy: &Policy,
    workers: &Workers,
    role: Role,
    questions: &[Question],
    options: &JobOptions,
    mode: CallMode,
) -> Decision {
    const UNLIKE: &str =
        "the submit policy treats the array's tasks differently; update them one by one";
    let mut decisions =
        questions.iter().map(|question| policy.decide(workers, role, question, options, mode));
    let first = decisions.next().unwrap_or_else(|| unchanged(options));
    match decisions.find(|other| first.outcome.is_ok() && other.outcome != first.outcome) {
        Some(other @ Decision { outcome: Err(_), .. }) => other,
        Some(other) => Decision { outcome: Err(Refusal::Invalid(UNLIKE.into())), ..other },
        None => first,
    }
}

/// Tells the admins what a script logged, and where it failed.
pub fn record_result(shared: &mut Shared, subject: &str, result: &ScriptResult) -> Result<()> {
    for line in result.log.iter().filter(|line| !line.starts_with("debug: ")) {
        info!("policy: {line}");
    }
    let Some(why) = &result.error else { return Ok(()) };
    tell_admins(shared, "policy", format!("failed on {subject}: {why}"))
}

fn tell_admins(shared: &mut Shared, action: &str, what: String) -> Result<()> {
    warn!("{action}: {what}");
    audit::policy(shared, action, what)
}
