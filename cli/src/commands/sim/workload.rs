//! From the arguments of `rota sim` to what is run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Error, Result, ensure};
use jiff::Zoned;
use jiff::tz::TimeZone;
use rota_core::command::Filter;
use rota_core::config::Groups;
use rota_core::job::Job;
use rota_core::sim::{self, Dropped, SCENARIO_NAME, Scenario, ScenarioSource, TraceOptions};
use rota_core::text::plain_lines;
use rota_core::units::Time;
use rota_core::view::JobView;
use rota_core::words::{counted, listed};

use super::{Arguments, source_of, source_or_default};
use crate::client::{Client, RulesInForce, groups};
use crate::sys::{clock, text_file};

pub struct Workload {
    pub scenario: Scenario,
    pub rules: ScenarioSource,
    /// The same jobs under the rules to compare with.
    pub other: Option<(Scenario, ScenarioSource)>,
    /// The real time that time 0 stands for, if the jobs have dates.
    pub began: Option<Zoned>,
    pub dropped: Option<Dropped>,
    pub notes: Vec<String>,
    /// The scenario as TOML, if it is to be saved.
    pub text: Option<String>,
}

/// With a `lesson`, the scenario is a student's answer to it.
pub fn load(arguments: &Arguments, lesson: Option<&sim::Lesson>) -> Result<Workload> {
    let mut workload = match (&arguments.scenario, &arguments.trace, arguments.generate) {
        (Some(file), ..) => {
            let text = text_file::read(file)?;
            if let Some(lesson) = lesson {
                // An answer's own copy of the lesson is not what judges it.
                lesson.check_reach(&ScenarioSource::new(SCENARIO_NAME, &text))?;
            } else {
                let source = ScenarioSource::new(&file.display().to_string(), &text);
                sim::Lesson::check_any_in(&crate::policy::equipped(source, None))?;
            }
            scenario(arguments, text)?
        }
        (_, Some(file), _) => trace(arguments, file)?,
        (.., Some(preset)) => {
            let (seed, jobs) = (arguments.seed, arguments.jobs);
            let text = match &arguments.lab {
                Some(file) => {
                    preset.generate_for(&file.display().to_string(), &rules_in(file)?, seed, jobs)
                }
                None => preset.generate(seed, jobs),
            };
            scenario(arguments, text.map_err(Error::msg)?)?
        }
        _ => return history(arguments),
    };
    if !arguments.compare.is_empty() {
        let mut rules = workload.rules.clone();
        for change in &arguments.compare {
            if change.contains('=') && !Path::new(change).exists() {
                rules.set(change)?;
            } else {
                rules.overlay(change, &rules_in(change.as_ref())?);
            }
        }
        if arguments.scenario.is_none() || arguments.config.is_some() {
            declare_groups(&mut rules)?;
        }
        workload.other = Some((workload.scenario.under(&rules)?, rules));
    }
    Ok(workload)
}

/// A lab's own rules name the system's groups. A scenario by itself never depends on the machine.
fn declare_groups(rules: &mut ScenarioSource) -> Result<()> {
    groups::declare(rules, &Groups::new(), &BTreeSet::new())
}

fn rules_in(file: &Path) -> Result<String> {
    ensure!(
        !Scenario::is_one(&source_of(file)?),
        "{} has jobs or actions of its own; give a file with rules alone",
        file.display()
    );
    text_file::read(file)
}

fn with_settings(mut rules: ScenarioSource, arguments: &Arguments) -> Result<ScenarioSource> {
    for assignment in &arguments.set {
        rules.set(assignment)?;
    }
    Ok(crate::policy::equipped(rules, arguments.scenario.as_deref()))
}

fn scenario(arguments: &Arguments, text: String) -> Result<Workload> {
    let mut rules = ScenarioSource::new(SCENARIO_NAME, &text);
    if let Some(file) = &arguments.config {
        ensure!(
            arguments.save.is_none(),
            "--save writes a preset with its own rules; leave out --config"
        );
        rules.overlay(&file.display().to_string(), &text_file::read(file)?);
    }
    let mut rules = with_settings(rules, arguments)?;
    if arguments.config.is_some() {
        declare_groups(&mut rules)?;
    }
    let scenario = Scenario::read(&rules)?;
    let text = Some(text);
    Ok(Workload {
        scenario,
        rules,
        other: None,
        began: None,
        dropped: None,
        notes: Vec::new(),
        text,
    })
}

fn trace(arguments: &Arguments, file: &Path) -> Result<Workload> {
    let options = TraceOptions {
        dates: arguments.dates,
        only: arguments.only.clone(),
        columns: arguments.column.clone(),
    };
    let name = file.display().to_string();
    let jobs = sim::Workload::read(&name, &text_file::read(file)?, &options).map_err(Error::msg)?;
    let mut rules = with_settings(source_or_default(arguments.config.as_deref())?, arguments)?;
    declare_groups(&mut rules)?;
    let trace = jobs.under(&rules, None).map_err(Error::msg)?;
    let text = match (&arguments.save, &arguments.config) {
        (Some(_), Some(file)) => Some(trace.to_toml(&plain_lines(&rules_in(file)?))),
        (Some(_), None) => Some(trace.to_toml("")),
        (None, _) => None,
    };
    let sim::Trace { scenario, rules, dropped, began, notes, .. } = trace;
    // A table's dates name no zone, and are read as UTC's.
    let began = began.map(|time| clock::local(time).with_time_zone(TimeZone::UTC));
    Ok(Workload { scenario, rules, other: None, began, dropped, notes, text })
}

fn history(arguments: &Arguments) -> Result<Workload> {
    let client = Client::find()?;
    let RulesInForce { text: present, machines, groups: mut known } = client.rules()?;
    // A job that ends between the two queries is in both answers.
    let live = client.queue(Filter::default())?.into_iter().map(|listed| *listed.job);
    let (waiting, started): (Vec<Job>, Vec<Job>) = live.partition(|job| job.runs.is_empty());
    let mut records: BTreeMap<_, Job> = started.into_iter().map(|job| (job.id, job)).collect();
    for page in client.history(&Filter::default()) {
        let recent = page?.jobs.into_iter().filter(|job| Some(job.submit) >= arguments.since);
        records.extend(recent.map(|job| (job.id, job)));
    }
    records.retain(|_, job| Some(job.submit) >= arguments.since);
    let running = records.values().filter(|job| !job.state().is_final()).count();
    let views = records.values().flat_map(Job::singles).map(|job| JobView::new(&job, None));
    let mut rules = ScenarioSource::new("the present rules", &present);
    rules.skips_policy = true;
    let users = records.values().map(|job| job.spec.user.clone()).collect();
    // The server runs on with a group that it has never found.
    for group in rules.groups() {
        known.entry(group).or_default();
    }
    groups::declare(&mut rules, &known, &users)?;
    let jobs = sim::Workload::of_history("This lab's history", clock::wall_time(), views)
        .map_err(Error::msg)?;
    let first = records.values().map(|job| job.submit).min().unwrap_or_default();
    // The jobs' times are cut to whole seconds.
    let first = Time(first.secs() * 1000);
    let lab = sim::RealLab { machines, zone: clock::zone(first).counting_from(first) };
    let sim::Trace { scenario, mut notes, .. } =
        jobs.under(&rules, Some(lab)).map_err(Error::msg)?;
    if running > 0 {
        notes.push(format!("taking {} to end now", counted(running, "unfinished job")));
    }
    let waiting: u32 = waiting.iter().map(|job| job.count).sum();
    if waiting > 0 {
        notes.push(format!("leaving out {}, of unknown length", counted(waiting, "waiting job")));
    }

    let proposed = match &arguments.config {
        Some(file) => {
            let text = rules_in(file)?;
            if let Some(tables) = left_out(&present, &text) {
                let file = file.display();
                notes.push(format!(
                    "{file} takes the place of the present rules, and lacks their {tables}"
                ));
            }
            let mut proposed = ScenarioSource::new(&file.display().to_string(), &text);
            proposed.skips_policy = policy_in(&present) == policy_in(&text);
            Some(proposed)
        }
        None if arguments.set.is_empty() => None,
        None => {
            let mut proposed = rules.clone();
            proposed.skips_policy =
                !arguments.set.iter().any(|setting| setting.starts_with("policy."));
            Some(proposed)
        }
    };
    let other = match proposed {
        Some(rules) => {
            let mut rules = with_settings(rules, arguments)?;
            groups::declare(&mut rules, &known, &users)?;
            Some((scenario.under(&rules)?, rules))
        }
        None => None,
    };
    for text in other.iter().flat_map(|(scenario, _)| scenario.replay_notes()) {
        notes.push(format!("under the proposed rules, {text}"));
    }
    let began = Some(clock::local(first));
    Ok(Workload { scenario, rules, other, began, dropped: None, notes, text: None })
}

/// The script that the rules name. Past jobs have been through the present one, so it is skipped.
fn policy_in(rules: &str) -> Option<[Option<String>; 2]> {
    let document = plain_lines(rules).parse::<toml_edit::DocumentMut>().ok()?;
    let policy = document.get("policy")?;
    Some(["script", "source"].map(|key| Some(policy.get(key)?.as_str()?.into())))
}

/// The tables of one file that another lacks. Nodes are kept if it names none.
fn left_out(present: &str, proposed: &str) -> Option<String> {
    let [present, proposed] = [present, proposed]
        .map(|text| plain_lines(text).parse::<toml_edit::DocumentMut>().unwrap_or_default());
    let lacking = present.iter().filter(|&(key, _)| key != "nodes" && !proposed.contains_key(key));
    Some(listed(lacking.map(|(key, _)| format!("[{key}]")))).filter(|list| !list.is_empty())
}
