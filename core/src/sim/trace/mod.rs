//! Records of past jobs, read as workloads and fitted to a set of rules.

mod cells;
mod columns;
mod dates;
mod days;
mod history;
mod rows;
mod swf;
mod table;

pub use dates::DateOrder;

use super::ScenarioSource;
use super::policy::ScenarioPolicy;
use super::scenario::{MAX_JOBS, Scenario, SimAction, SimJob, When, with_real_nodes};
use super::write::quoted;
use crate::config::{Config, ConfigError, File, MAX_CARDS, Zone};
use crate::hardware::Hardware;
use crate::job::{Begin, Gpus, JobOptions};
use crate::prelude::*;
use crate::text::plain_lines;
use crate::units::{Mib, Time};
use crate::words::counted;

/// How busy a pool that is sized to a trace would be on average, in percent.
const POOL_LOAD: u128 = 75;

/// Times before this count from the start of a simulation, and are no dates.
const MIN_DATE: Time = Time(20 * 365 * 86_400_000);

/// How to read a table of jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TraceOptions {
    /// For dates such as 01/02/2026.
    pub dates: Option<DateOrder>,
    /// Which rows to take, each as `cluster=11cb48`.
    pub only: Vec<String>,
    /// Each as `user=owner`: a field, and the heading of its column.
    pub columns: Vec<String>,
}

/// How many records were left out, each under the first rule that it broke.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Dropped {
    pub total: usize,
    pub no_size: usize,
    pub too_large: usize,
    pub no_run_time: usize,
    pub no_estimate: usize,
    pub no_submit_time: usize,
}

pub struct Workload {
    name: String,
    content: Content,
    notes: Vec<String>,
}

enum Content {
    Swf(swf::Log),
    Table(Vec<SimJob>, Dropped),
    History(Vec<SimJob>, Vec<SimAction>),
}

/// The lab whose history a workload is.
pub struct RealLab {
    pub machines: BTreeMap<Name, Hardware>,
    /// Its clocks, counting from the first submission.
    pub zone: Zone,
}

/// A workload under rules.
pub struct Trace {
    pub scenario: Scenario,
    /// The rules, with the accounts that were made up for the workload.
    pub rules: ScenarioSource,
    pub dropped: Option<Dropped>,
    /// The real time that time 0 stands for, if the records have dates.
    pub began: Option<Time>,
    /// What was assumed.
    pub notes: Vec<String>,
    /// The nodes and accounts that were made up for the workload, as TOML.
    added: String,
}

impl Workload {
    /// Tells the format from the text.
    pub fn read(name: &str, text: &str, options: &TraceOptions) -> Result<Workload, String> {
        if is_too_long(text) {
            return Err(format!("{name} holds more than {MAX_JOBS} rows; take a shorter period"));
        }
        let text = plain_lines(text);
        let mut notes = Vec::new();
        let content = if history::is_history(&text) {
            history::read(name, &text)?
        } else if swf::is_swf(&text) {
            Content::Swf(swf::Log::parse(name, &text)?)
        } else {
            table::read(name, &text, options, &mut notes)?
        };
        if *options != TraceOptions::default() && !matches!(content, Content::Table(..)) {
            return Err(format!(
                "{name} is not a table with headings, so no option on dates, columns or rows applies"
            ));
        }
        Ok(Workload { name: name.into(), content, notes })
    }

    /// Without a `lab`, and with no node in the rules, the jobs run on one pool.
    pub fn under(self, rules: &ScenarioSource, lab: Option<RealLab>) -> Result<Trace, String> {
        let Workload { name, content, mut notes } = self;
        let (machines, zone) = lab.map(|lab| (lab.machines, lab.zone)).unzip();
        let read = |source: &ScenarioSource| -> Result<(Config, bool), ConfigError> {
            let file: File = source.read()?;
            Ok((file.config(source, machines.is_none())?, file.scenario_part().is_some()))
        };
        let (config, has_jobs) = read(rules).map_err(|error| error.to_string())?;
        if has_jobs {
            notes.push("the rules' own jobs and actions are left out".into());
        }
        let needs_pool = config.nodes.is_empty() && machines.is_none();
        let (mut accounts, mut pool) = (String::new(), String::new());
        let mut origin = Time(0);
        let (mut jobs, actions, dropped) = match content {
            Content::Swf(log) => {
                let nodes = config.nodes.values().flat_map(|node| &node.simulated);
                let cpus = nodes.map(|node| node.cpus).max().or(log.cpus).ok_or_else(|| {
                    format!("{name} has no `; MaxProcs:` header; give the size with --set nodes.pool.cpus=128")
                })?;
                if needs_pool {
                    pool = format!("[nodes.pool]\ncpus = {cpus}\n");
                }
                let (jobs, dropped) = log.jobs(cpus);
                origin = log.began;
                (jobs, Vec::new(), Some(dropped))
            }
            Content::Table(mut jobs, dropped) => {
                origin = rebase(&mut jobs, &mut []);
                if config.accounts.defaults.is_empty() {
                    accounts = accounts_of(&jobs);
                }
                (jobs, Vec::new(), Some(dropped))
            }
            Content::History(mut jobs, mut actions) => {
                if jobs.iter().all(|job| job.at >= MIN_DATE) {
                    origin = rebase(&mut jobs, &mut actions);
                }
                (jobs, actions, None)
            }
        };
        if jobs.iter().map(SimJob::size).sum::<u64>() > MAX_JOBS {
            return Err(format!("{name} holds more than {MAX_JOBS} jobs; take a shorter period"));
        }
        if needs_pool && pool.is_empty() {
            pool = pool_for(&mut jobs, &mut notes);
        }
        let mut rules = rules.clone();
        rules.overlay(&name, &accounts);
        let mut complete = rules.clone();
        complete.overlay(&name, &pool);
        let config = read(&complete)
            .and_then(|(config, _)| with_real_nodes(config, machines.as_ref()))
            .map_err(|error| error.to_string())?;
        let scenario = Scenario {
            policy: ScenarioPolicy::new(&config, &rules).map_err(|error| error.to_string())?,
            cases: Vec::new(),
            title: Some(name),
            config,
            jobs: jobs.into(),
            actions: actions.into(),
            recorded: true,
            machines,
            zone: zone.unwrap_or_default(),
        };
        let scenario = scenario.with_bookings_checked().map_err(|error| error.to_string())?;
        notes.extend(scenario.replay_notes());
        let began = (origin >= MIN_DATE).then_some(origin);
        Ok(Trace { scenario, rules, dropped, began, notes, added: accounts + &pool })
    }
}

impl Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kinds = [
            (self.no_size, "with no size"),
            (self.too_large, "larger than the pool"),
            (self.no_run_time, "with no run time"),
            (self.no_estimate, "with no estimate"),
            (self.no_submit_time, "with no submit time"),
        ];
        let parts: Vec<String> = kinds
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, why)| format!("{count} {why}"))
            .collect();
        if parts.is_empty() {
            f.write_str("0")
        } else {
            write!(f, "{} ({})", self.total, parts.join(", "))
        }
    }
}

impl Trace {
    /// A scenario that gives the same jobs. `rules` is the text that it was put under.
    pub fn to_toml(&self, rules: &str) -> String {
        let title = quoted(self.scenario.title.as_deref().unwrap_or_default());
        let parts = [
            &format!("title = {title}"),
            rules.trim(),
            self.added.trim(),
            &self.scenario.workload_toml(),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}

/// Moves the first submission to time 0, and returns what it was.
fn rebase(jobs: &mut [SimJob], actions: &mut [SimAction]) -> Time {
    let origin = jobs.iter().map(|job| job.at).min().unwrap_or_default();
    for job in jobs {
        job.at = Time(0) + (job.at - origin);
        if let Some(Begin::At(begin)) = &mut job.options.begin {
            *begin = Time(0) + (*begin - origin);
        }
    }
    for action in actions {
        if let When::At(at) = &mut action.when {
            *at = Time(0) + (*at - origin);
        }
    }
    origin
}

/// Each account that the jobs name, with the users who do.
fn accounts_of(jobs: &[SimJob]) -> String {
    let mut accounts: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for job in jobs {
        if let Some(account) = &job.options.account {
            accounts.entry(account).or_default().insert(&job.user);
        }
    }
    let table = |(name, users): (&str, BTreeSet<&str>)| {
        let users: Vec<String> = users.into_iter().map(quoted).collect();
        format!("[accounts.{}]\nusers = [{}]\n\n", quoted(name), users.join(", "))
    };
    accounts.into_iter().map(table).collect()
}

/// One node that the largest job fits, and that is busy enough for jobs to queue. It counts only
/// cards; or only CPUs, if no job wants a card.
fn pool_for(jobs: &mut [SimJob], notes: &mut Vec<String>) -> String {
    let gpus = |options: &JobOptions| match &options.gpus {
        Some(gpus) => gpus.count,
        None => u32::from(options.vram.is_some() || options.gpu_type.is_some()),
    };
    for SimJob { options, .. } in jobs.iter_mut() {
        let count = gpus(options);
        let nodes = options.nodes.take().unwrap_or(1);
        options.gpus = (count > 0).then_some(Gpus { count, kind: None });
        options.cpus = options.cpus.map(|cpus| cpus.saturating_mul(nodes));
        (options.gpu_type, options.constraint, options.gres) = (None, None, None);
    }
    let by_cards = jobs.iter().any(|job| gpus(&job.options) > 0);
    let size = |job: &SimJob| {
        u128::from(if by_cards { gpus(&job.options) } else { job.options.cpus.unwrap_or(1) })
    };
    let work = |job: &SimJob| {
        job.work.iter().map(|work| u128::from(work.runs.0)).sum::<u128>() * u128::from(job.size())
            / job.work.len() as u128
    };
    let (first, last) = jobs.iter().fold((Time::NEVER, Time(0)), |(first, last), job| {
        (first.min(job.at), last.max(job.at + job.work[0].runs))
    });
    let mean = (jobs.iter().map(|job| size(job) * work(job)).sum::<u128>() * 100)
        .div_ceil(POOL_LOAD * u128::from((last - first).0.max(1)));
    let max = if by_cards { MAX_CARDS as u128 } else { u32::MAX.into() };
    let count = jobs.iter().map(size).fold(mean, u128::max).clamp(1, max);
    let vram =
        jobs.iter().filter_map(|job| Some(job.options.vram?.size)).fold(Mib(24 * 1024), Mib::max);
    notes.push(format!(
        "the rules name no nodes, so the jobs share one pool of {}: enough for the largest, and about {POOL_LOAD}% busy at most",
        counted(count, if by_cards { "GPU" } else { "CPU" })
    ));
    let hardware = if by_cards {
        format!("cpus = 1000000\ngpus = [{{ type = \"gpu\", vram = \"{vram}\", count = {count} }}]")
    } else {
        format!("cpus = {count}")
    };
    format!("[nodes.pool]\n{hardware}\nmem = \"100000T\"\n")
}

/// Counts the rows without keeping any. A table may have a line of headings besides.
fn is_too_long(text: &str) -> bool {
    let text = text.trim_start_matches('\u{feff}');
    if history::is_history(text) {
        return text.matches("\"submit\"").nth(MAX_JOBS as usize).is_some();
    }
    let lines = text.split(['\n', '\r']).map(str::trim_start);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with("; "))
        .nth(MAX_JOBS as usize + 1)
        .is_some()
}
