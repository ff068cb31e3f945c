//! `rota policy replay`.

use std::collections::BTreeMap;
use std::iter::zip;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use rota_core::config::{Config, Roster, Source};
use rota_core::job::{JobId, JobOptions, SlurmJob};
use rota_core::policy::{CallMode, ClusterFacts, Fields, Policy, Question, Script, ScriptResult};
use rota_core::state::{Counters, State};
use rota_core::units::Time;
use rota_core::words::{counted, listed, printable};
use serde::Serialize;
use serde_json::json;

use crate::client::{Client, when::past_time};
use crate::commands::Json;
use crate::policy::{self, Workers};
use crate::render::print_json;
use crate::store::Store;
use crate::sys::clock;
use crate::wire::stored::{Blob, Past, PastPage, Programs};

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
    old: Treatment,
    new: Treatment,
}

#[derive(Serialize)]
struct Treatment {
    verdict: &'static str,
    text: String,
    changes: Fields,
}

impl From<ScriptResult> for Treatment {
    fn from(result: ScriptResult) -> Treatment {
        Treatment { verdict: result.verdict(), text: result.summary(), changes: result.changes }
    }
}

pub fn main(arguments: Arguments) -> Result<()> {
    let (archive, config, programs, lab) = Archive::open()?;
    let workers = Workers::default();
    let rules = &config.policy;
    let lab = Arc::new(lab);
    let old = match &arguments.old {
        Some(file) => super::with_script(rules, file, &workers)?,
        None => {
            let script = |(role, program)| (role, Script::new(program, rules));
            Policy { rules: rules.clone(), scripts: programs.0.into_iter().map(script).collect() }
        }
    };
    let new = super::with_script(rules, &arguments.new, &workers)?;
    if old.mentions("slurm.jobs") || new.mentions("slurm.jobs") {
        note!("rota: warning: slurm.jobs has today's queue, not that at each submission");
    }
    let text = |question: &Question, field: &str| {
        question.job.get(field).and_then(|value| value.as_str()).map(String::from)
    };
    let decide = |policy: &Policy, question: &Question| {
        let user = text(question, "user_name").unwrap_or_default();
        let role = policy.role_for(&config, &user, text(question, "account").as_deref());
        policy.decide(&workers, role, question, &JobOptions::default(), CallMode::DryRun).result
    };
    let mut after = Some(Vec::new());
    let mut count = 0;
    let mut differences = Vec::new();
    while let Some(key) = after {
        let mut page = archive.page(key)?;
        page.submissions.retain(|past| Some(past.asked.time) >= arguments.since);
        let questions = questions(&page, &new, &lab)?;
        let results = |policy| -> Vec<ScriptResult> {
            questions.iter().map(|question| decide(policy, question)).collect()
        };
        let (by_old, by_new) = std::thread::scope(|scope| {
            let by_old = scope.spawn(|| results(&old));
            let by_new = results(&new);
            (by_old.join(), by_new)
        });
        let by_old = by_old.map_err(|_| anyhow::anyhow!("the replay broke down"))?;
        for ((past, question), (old, new)) in
            zip(zip(&page.submissions, &questions), zip(by_old, by_new))
        {
            if !old.agrees_with(&new) {
                differences.push(Difference {
                    job: past.job,
                    submit: past.asked.time.secs(),
                    user: text(question, "user_name").unwrap_or_default(),
                    name: text(question, "name").unwrap_or_default(),
                    old: old.into(),
                    new: new.into(),
                });
            }
        }
        after = page.next;
        count += questions.len();
    }
    differences.sort_by_key(|difference| (difference.submit, difference.job));
    if arguments.format.json {
        return print_json(&json!({ "submissions": count, "differences": differences }));
    }
    print(count, &differences)
}

fn questions(page: &PastPage, policy: &Policy, lab: &Arc<ClusterFacts>) -> Result<Vec<Question>> {
    let mut environments = BTreeMap::new();
    let mut all = Vec::new();
    for Past { asked, command, environment, script, .. } in &page.submissions {
        let job = policy.respelled(serde_json::from_str(&asked.fields)?);
        let script = match script.and_then(|hash| page.blobs.get(&hash)) {
            Some(Blob::Script(bytes)) => Some(&bytes[..]),
            _ => None,
        };
        let variables = || match page.blobs.get(environment) {
            Some(Blob::Environment(all)) => Arc::new(policy::variables(all)),
            _ => Arc::default(),
        };
        let slurm = asked.submit_command.map(SlurmJob::new);
        let options = JobOptions { slurm, ..JobOptions::default() };
        let is_batch = policy::is_batch(command, &options);
        all.push(Question {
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
        });
    }
    Ok(all)
}

impl Archive {
    fn open() -> Result<(Archive, Config, Programs, ClusterFacts)> {
        let client = Client::find()?;
        let instance = &client.instance;
        if client.connect_if_running()?.is_some() || !instance.state().join("db").exists() {
            let served = client.policy()?;
            let mut config = Config::read(&Source::new("the present rules", &served.rules))?;
            config.set_roster(Roster { groups: client.rules()?.groups, ..Roster::default() });
            let lab = serde_json::from_str(&served.lab)?;
            return Ok((Archive::Served(client), config, served.programs, lab));
        }
        let lock = crate::daemon::lock(instance)?;
        let (mut config, _) = instance.read_config()?;
        let now = clock::wall_time();
        let store = Store::open(&instance.state())?.0;
        config.set_roster(Roster { groups: store.people()?.groups, ..Roster::default() });
        let mut state = State::restore(config.clone(), Counters::default(), [], []);
        state.set_zone(clock::zone(now));
        state.restore_machines(now, store.machines()?);
        let programs = store.programs()?;
        let lab = rota_core::policy::cluster_facts(&state, |_| true, now, |_| 0);
        Ok((Archive::Stored(store.into(), lock), config, programs, lab))
    }

    fn page(&self, after: Vec<u8>) -> Result<PastPage> {
        match self {
            Archive::Stored(store, _) => store.past_page(after),
            Archive::Served(client) => client.submissions(after),
        }
    }
}

fn print(count: usize, differences: &[Difference]) -> Result<()> {
    const MAX_KINDS_EACH: usize = 5;
    let mut by_user: BTreeMap<&str, BTreeMap<[&str; 2], Vec<&Difference>>> = BTreeMap::new();
    for difference in differences {
        let kinds = by_user.entry(&difference.user).or_default();
        kinds.entry([&difference.old.text, &difference.new.text]).or_default().push(difference);
    }
    for (user, kinds) in &by_user {
        let user = printable(user);
        let mut kinds: Vec<_> = kinds.iter().collect();
        kinds.sort_by_key(|(_, alike)| std::cmp::Reverse(alike.len()));
        for ([old, new], alike) in kinds.iter().take(MAX_KINDS_EACH) {
            let each = alike.iter().map(|one| match one.job {
                Some(id) => format!("job {id}"),
                None => format!("{} (never queued)", printable(&one.name)),
            });
            let count = counted(alike.len(), "submission");
            say!("{user}, {count}: {}\n  old: {old}\n  new: {new}", listed(each));
        }
        let rest: usize = kinds.iter().skip(MAX_KINDS_EACH).map(|(_, alike)| alike.len()).sum();
        if rest > 0 {
            say!("{user} has {rest} more; --json lists them all");
        }
        say!("");
    }
    let newly = |verdict| {
        let now = differences.iter().filter(|one| one.new.verdict == verdict);
        now.filter(|one| one.old.verdict != verdict).count()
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
