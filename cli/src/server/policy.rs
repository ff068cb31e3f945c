//! The submit policy in force, and hearing it off the engine's thread.
//!
//! Each user's calls run one at a time. So a job that makes the script slow holds up only its owner,
//! and a script that counts their jobs sees the earlier ones.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use rota_core::config::{PolicyRules, Role, ScriptText};
use rota_core::job::{JobOptions, Refusal};
use rota_core::policy::{Decision, Manner, Policy, Program, Question, Ruling, Script};
use rota_core::words::Name;
use tokio::sync::{Mutex, Semaphore};
use tracing::{info, warn};

use super::connection::Inbox;
use super::engine::{Engine, Event, Turn};
use super::intake::Hearing;
use crate::policy::Workers;
use crate::wire::stored::Programs;

const MAX_AT_ONCE: usize = 8;
/// A shadow that falls further behind misses submissions.
const SHADOW_BACKLOG: usize = 1000;
/// As the audit log has it.
const ACTOR: &str = "the policy";

pub struct Gate {
    pub policy: Arc<Policy>,
    pub workers: Arc<Workers>,
    /// For each user whose script is running, their later commands.
    pub lanes: BTreeMap<Name, VecDeque<Hearing>>,
    /// What did not load at the start.
    pub troubles: Vec<String>,
    shadow_lane: Arc<Mutex<()>>,
    room: Arc<Semaphore>,
    backlog: Arc<Semaphore>,
}

impl Gate {
    /// A server must start whatever has become of its scripts. For one that does not load, it takes
    /// the one that last did. Without that, the main script fails on each job, and the others are off.
    pub fn recover(rules: &PolicyRules, stored: &Programs) -> (Gate, Programs) {
        let (workers, mut policy) =
            (Workers::default(), Policy { rules: rules.clone(), scripts: BTreeMap::new() });
        let (mut good, mut troubles) = (Programs::default(), Vec::new());
        for (&role, source) in &rules.scripts {
            let loaded =
                policy.load_one(source, &workers).map(|script| script.program).or_else(|why| {
                    let last = stored.0.get(&role).cloned();
                    troubles.push(format!(
                        "{why}; {}",
                        if last.is_some() {
                            "the script that last loaded stays in force"
                        } else {
                            "mend it, and run `rota config reload`"
                        }
                    ));
                    last.ok_or(())
                });
            good.0.extend(loaded.clone().ok().map(|program| (role, program)));
            let main =
                if let ScriptText::File { path, .. } = &source.text { path } else { "policy" };
            let failing = || Program {
                main: main.into(),
                files: [(
                    main.into(),
                    "error('it did not load when the server started', 0)".into(),
                )]
                .into(),
            };
            policy.scripts.extend(
                loaded
                    .ok()
                    .or((role == Role::Main).then(failing))
                    .map(|program| (role, Script::new(program, rules))),
            );
        }
        let (room, backlog) =
            (Semaphore::new(MAX_AT_ONCE).into(), Semaphore::new(SHADOW_BACKLOG).into());
        (
            Gate {
                policy: policy.into(),
                workers: workers.into(),
                lanes: BTreeMap::new(),
                troubles,
                shadow_lane: Arc::default(),
                room,
                backlog,
            },
            good,
        )
    }

    /// Does the work on another thread, and then `then` on the engine's.
    pub fn aside<T: Send + 'static>(
        &self,
        (inbox, is_shadow): (Inbox, bool),
        work: impl FnOnce(&Policy, &Workers) -> T + Send + 'static,
        then: impl FnOnce(&mut Engine, &mut Turn, T) -> Result<()> + Send + 'static,
    ) {
        let (lane, room) =
            (if is_shadow { self.shadow_lane.clone() } else { Arc::default() }, self.room.clone());
        let (policy, workers) = (self.policy.clone(), self.workers.clone());
        tokio::spawn(async move {
            let _held = (lane.lock().await, room.acquire().await);
            if let Ok(done) = tokio::task::spawn_blocking(move || work(&policy, &workers)).await {
                let _ = inbox
                    .send(Event::Resume(Box::new(move |engine, turn| then(engine, turn, done))));
            }
        });
    }
}

/// The tasks of an array may differ, and one update must do for all.
pub fn decide(
    policy: &Policy,
    workers: &Workers,
    role: Role,
    questions: &[Question],
    options: &JobOptions,
    manner: Manner,
) -> Decision {
    let mut decisions =
        questions.iter().map(|question| policy.decide(workers, role, question, options, manner));
    let first = decisions
        .next()
        .unwrap_or(Decision { ruling: Ruling::default(), outcome: Ok(options.clone()) });
    match decisions.find(|other| first.outcome.is_ok() && other.outcome != first.outcome) {
        Some(other @ Decision { outcome: Err(_), .. }) => other,
        Some(other) => Decision {
            outcome: Err(Refusal::Invalid(
                "the submit policy treats the array's tasks differently; update them one by one"
                    .into(),
            )),
            ..other
        },
        None => first,
    }
}

impl Engine {
    /// Tells the admins what a script logged, and where it failed.
    pub(super) fn record_ruling(&mut self, subject: &str, ruling: &Ruling) -> Result<()> {
        ruling
            .log
            .iter()
            .filter(|line| !line.starts_with("debug: "))
            .for_each(|line| info!("policy: {line}"));
        ruling
            .error
            .as_ref()
            .map_or(Ok(()), |why| self.tell_admins("policy", format!("failed on {subject}: {why}")))
    }

    fn tell_admins(&mut self, action: &str, what: String) -> Result<()> {
        warn!("{action}: {what}");
        self.audit_policy(action, what)
    }

    pub(super) fn audit_policy(&mut self, action: &str, what: String) -> Result<()> {
        match self.store.space.check(0) {
            Ok(()) => self.audit(&ACTOR.into(), action, Vec::new(), None, what),
            Err(_) => Ok(()),
        }
    }

    pub(super) fn ask_shadow(
        &mut self,
        subject: String,
        questions: Vec<Question>,
        options: JobOptions,
        live: Ruling,
    ) {
        if !self.gate.policy.scripts.contains_key(&Role::Shadow) {
            return;
        }
        let Ok(place) = self.gate.backlog.clone().try_acquire_owned() else {
            return warn!(
                "shadow: it is {SHADOW_BACKLOG} submissions behind, and misses {subject}"
            );
        };
        let work = move |policy: &Policy, workers: &Workers| {
            decide(policy, workers, Role::Shadow, &questions, &options, Manner::Rehearsal).ruling
        };
        self.gate.aside((self.inbox.clone(), true), work, move |engine, _, shadow| {
            drop(place);
            match shadow.agrees_with(&live) {
                true => Ok(()),
                false => engine.tell_admins(
                    "shadow",
                    format!(
                        "{subject} was {}; the shadow has it {}",
                        live.summary(),
                        shadow.summary()
                    ),
                ),
            }
        });
    }
}
