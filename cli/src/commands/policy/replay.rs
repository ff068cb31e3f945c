//! `rota policy replay`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use rota_core::config::{Config, Source};
use rota_core::job::{JobId, JobOptions, SlurmJob};
use rota_core::policy::{Fields, LabFacts, Manner, Policy, Question, Ruling, Script};
use rota_core::state::{Counters, State};
use rota_core::units::Time;
use rota_core::words::{counted, listed, printable};
use serde::Serialize;

use crate::client::{Client, unexpected};
use crate::commands::Json;
use crate::commands::reports::past_time;
use crate::policy::{self, Workers};
use crate::store::Store;
use crate::sys::clock;
use crate::wire::stored::{Blob, Past, PastPage, Programs};
use crate::wire::{Query, Reply};

#[derive(Args)]
pub struct Arguments {
    /// The script to try
    #[arg(value_name = "NEW.lua")]
    new: PathBuf,
    /// The script to compare with [default: the one in force]
    #[arg(long, value_name = "FILE")]
    old: Option<PathBuf>,
    /// Only submissions since this date, or this long ago [default: all]
    #[arg(long, value_name = "WHEN", value_parser = past_time)]
    since: Option<Time>,
    #[command(flatten)]
    format: Json,
}

/// The server, or its folder while it is not running.
enum Archive {
    Served(Client),
    Stored(
        Box<Store>,
        #[expect(dead_code, reason = "it keeps a server from starting")] std::fs::File,
    ),
}

#[derive(Serialize)]
struct Difference {
    /// Null if a policy refused it at the time.
    job: Option<JobId>,
    submit: u64,
    user: String,
    name: String,
    old: Fate,
    new: Fate,
}

#[derive(Serialize)]
struct Fate {
    verdict: &'static str,
    text: String,
    changes: Fields,
}

impl From<Ruling> for Fate {
    fn from(ruling: Ruling) -> Fate {
        Fate { verdict: ruling.verdict(), text: ruling.summary(), changes: ruling.changes }
    }
}

pub fn main(arguments: Arguments) -> Result<()> {
    let ((archive, config, programs, lab), workers) = (Archive::open()?, Workers::default());
    let (rules, lab) = (&config.policy, Arc::new(lab));
    let in_force = || {
        Ok(Policy {
            rules: rules.clone(),
            scripts: programs
                .0
                .into_iter()
                .map(|(role, program)| (role, Script::new(program, rules)))
                .collect(),
        })
    };
    let old = arguments
        .old
        .as_ref()
        .map_or_else(in_force, |file| super::with_script(rules, file, &workers))?;
    let new = super::with_script(rules, &arguments.new, &workers)?;
    if old.mentions("slurm.jobs") || new.mentions("slurm.jobs") {
        note!("rota: warning: slurm.jobs has today's queue, not that at each submission");
    }
    let (mut after, mut count, mut differences) = (Some(Vec::new()), 0, Vec::new());
    while let Some(key) = after {
        let mut page = archive.page(key)?;
        page.submissions.retain(|past| Some(past.asked.time) >= arguments.since);
        let questions = questions(&page, &new, &lab)?;
        let text = |question: &Question, field: &str| {
            question.job.get(field).and_then(|value| value.as_str()).map(String::from)
        };
        let ask = |policy: &Policy| {
            let role = |question| {
                policy.role_for(
                    &config,
                    &text(question, "user_name").unwrap_or_default(),
                    text(question, "account").as_deref(),
                )
            };
            questions
                .iter()
                .map(|question| {
                    policy
                        .decide(
                            &workers,
                            role(question),
                            question,
                            &JobOptions::default(),
                            Manner::Rehearsal,
                        )
                        .ruling
                })
                .collect::<Vec<_>>()
        };
        let (olds, news) = std::thread::scope(|scope| {
            let (olds, news) = (scope.spawn(|| ask(&old)), ask(&new));
            olds.join()
                .map(|olds| (olds, news))
                .map_err(|_| anyhow::anyhow!("the replay broke down"))
        })?;
        for (((past, question), old), new) in page
            .submissions
            .iter()
            .zip(&questions)
            .zip(olds)
            .zip(news)
            .filter(|((_, old), new)| !old.agrees_with(new))
        {
            let [user, name] =
                ["user_name", "name"].map(|field| text(question, field).unwrap_or_default());
            differences.push(Difference {
                job: past.job,
                submit: past.asked.time.secs(),
                user,
                name,
                old: old.into(),
                new: new.into(),
            });
        }
        (after, count) = (page.next, count + questions.len());
    }
    differences.sort_by_key(|difference| (difference.submit, difference.job));
    match arguments.format.json {
        true => crate::render::print_json(
            &serde_json::json!({ "submissions": count, "differences": differences }),
        ),
        false => print(count, &differences),
    }
}

fn questions(page: &PastPage, policy: &Policy, lab: &Arc<LabFacts>) -> Result<Vec<Question>> {
    let mut environments = BTreeMap::new();
    let each =
        page.submissions.iter().map(|Past { asked, command, environment, script, .. }| {
            let job = policy.respelled(serde_json::from_str(&asked.fields)?);
            let script =
                if let Some(Blob::Script(bytes)) = script.and_then(|hash| page.blobs.get(&hash)) {
                    Some(&bytes[..])
                } else {
                    None
                };
            let variables = || {
                if let Some(Blob::Environment(all)) = page.blobs.get(environment) {
                    Arc::new(policy::variables(all))
                } else {
                    Arc::default()
                }
            };
            let options = JobOptions {
                slurm: asked.submit_command.map(SlurmJob::new),
                ..JobOptions::default()
            };
            let is_batch = policy::is_batch(command, &options);
            Ok(Question {
                is_batch,
                uid: job.get("user_id").and_then(|uid| uid.as_u64()).unwrap_or_default() as u32,
                job,
                argv: policy::arguments(command, &options),
                script: is_batch.then(|| policy::script_text(command, script)),
                environment: if policy::has_variables(&options) {
                    environments.entry(environment).or_insert_with(variables).clone()
                } else {
                    Arc::default()
                },
                now: asked.time.secs(),
                lab: lab.clone(),
                ..Question::default()
            })
        });
    each.collect()
}

impl Archive {
    fn open() -> Result<(Archive, Config, Programs, LabFacts)> {
        let client = Client::find()?;
        if client.connect_if_running()?.is_none() && client.instance.state().join("db").exists() {
            let (lock, (config, _), now) = (
                crate::daemon::lock(&client.instance)?,
                client.instance.read_config()?,
                clock::wall_time(),
            );
            let (store, mut state) = (
                Store::open(&client.instance.state())?.0,
                State::restore(config.clone(), Counters::default(), [], []),
            );
            state.set_zone(clock::zone(now));
            state.restore_machines(now, store.machines()?);
            let programs = store.programs()?;
            return Ok((
                Archive::Stored(store.into(), lock),
                config,
                programs,
                state.lab_facts(|_| true, now, |_| 0),
            ));
        }
        match client.ask(Query::Policy)? {
            Reply::Policy { rules, programs, lab } => Ok((
                Archive::Served(client),
                Config::read(&Source::new("the present rules", &rules))?,
                programs,
                serde_json::from_str(&lab)?,
            )),
            other => Err(unexpected(other)),
        }
    }

    fn page(&self, after: Vec<u8>) -> Result<PastPage> {
        match self {
            Archive::Stored(store, _) => store.past_page(after),
            Archive::Served(client) => match client.ask(Query::Submissions(after))? {
                Reply::Submissions(page) => Ok(page),
                other => Err(unexpected(other)),
            },
        }
    }
}

fn print(count: usize, differences: &[Difference]) -> Result<()> {
    const MAX_KINDS_EACH: usize = 5;
    let mut by_user: BTreeMap<&str, BTreeMap<[&str; 2], Vec<&Difference>>> = BTreeMap::new();
    for difference in differences {
        by_user
            .entry(&difference.user)
            .or_default()
            .entry([&difference.old.text, &difference.new.text])
            .or_default()
            .push(difference);
    }
    for (user, kinds) in &by_user {
        let mut kinds: Vec<_> = kinds.iter().collect();
        kinds.sort_by_key(|(_, alike)| std::cmp::Reverse(alike.len()));
        for ([old, new], alike) in kinds.iter().take(MAX_KINDS_EACH) {
            let each = alike.iter().map(|one| {
                one.job.map_or(format!("{} (never queued)", printable(&one.name)), |id| {
                    format!("job {id}")
                })
            });
            say!(
                "{}, {}: {}\n  old: {old}\n  new: {new}",
                printable(user),
                counted(alike.len(), "submission"),
                listed(each)
            );
        }
        if let Some(rest) = kinds.get(MAX_KINDS_EACH..).filter(|rest| !rest.is_empty()) {
            say!(
                "{} has {} more; --json lists them all",
                printable(user),
                rest.iter().map(|(_, alike)| alike.len()).sum::<usize>()
            );
        }
        say!("");
    }
    let newly = |verdict| {
        differences
            .iter()
            .filter(|one| one.new.verdict == verdict && one.old.verdict != verdict)
            .count()
    };
    match differences.len() {
        0 => say!("None of {} would be treated differently.", counted(count, "submission")),
        different => say!(
            "{different} of {} would be treated differently, from {}: {} newly refused, {} newly accepted, and the script fails on {}.",
            counted(count, "submission"),
            counted(by_user.len(), "user"),
            newly("refused"),
            newly("accepted"),
            newly("error"),
        ),
    }
    Ok(())
}
