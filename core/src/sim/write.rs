//! Writing a workload as a scenario's tables.

use core::fmt::Write;

use super::scenario::{Scenario, SimAction, SimJob, When, Work};
use crate::job::{Action, JobOptions, OptionKind};
use crate::prelude::*;
use crate::units::Time;

/// JSON's escapes are TOML's too, but JSON leaves DEL as it is.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

impl Scenario {
    pub(super) fn workload_toml(&self) -> String {
        let mut text = String::new();
        for job in self.jobs.iter() {
            write_job(&mut text, job, &self.options(job));
        }
        for action in self.actions.iter() {
            write_action(&mut text, action);
        }
        text.pop();
        text
    }
}

fn text(value: Option<impl Display>) -> Option<String> {
    value.map(|value| quoted(&value.to_string()))
}

fn bare(value: Option<impl Display>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn list(values: impl Iterator<Item = String>) -> String {
    format!("[{}]", values.collect::<Vec<_>>().join(", "))
}

fn write_table(to: &mut String, heading: &str, keys: &[(&str, Option<String>)]) {
    let _ = writeln!(to, "[[{heading}]]");
    for (key, value) in keys.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
        let _ = writeln!(to, "{key} = {value}");
    }
    to.push('\n');
}

pub(super) fn write_job(to: &mut String, job: &SimJob, options: &JobOptions) {
    let each = |value: fn(&Work) -> String| match &job.work[..] {
        [one] => value(one),
        all => list(all.iter().map(value)),
    };
    const FIRST: [&str; 4] = ["name", "account", "partition", "qos"];
    let mut keys = vec![
        ("id", bare(job.id)),
        ("name", text(Some(job.name()))),
        ("user", text(Some(&job.user))),
        ("account", text(options.account.as_ref())),
        ("partition", text(options.partition.as_ref())),
        ("qos", text(options.qos.as_ref())),
        ("at", text(Some(job.at - Time(0)))),
        ("count", bare((job.count > 1).then_some(job.count))),
        ("interactive", bare(job.interactive.then_some(true))),
    ];
    for (option, value) in options.given().filter(|(option, _)| !FIRST.contains(&option.key)) {
        let is_bare = matches!(option.kind, OptionKind::Flag | OptionKind::Count)
            || option.key == "gpus" && value.parse::<u32>().is_ok();
        keys.push((option.key, Some(if is_bare { value } else { quoted(&value) })));
    }
    let fails = job.work.iter().any(|work| work.exit_code > 0);
    let recovers = job.work.iter().any(|work| work.failures > 0);
    let fails_sooner = fails && job.work.iter().any(|work| work.fails_after.is_some());
    keys.extend([
        ("runs", Some(each(|work| quoted(&work.runs.to_string())))),
        ("exit_code", fails.then(|| each(|work| work.exit_code.to_string()))),
        ("failures", recovers.then(|| each(|work| work.failures.to_string()))),
        (
            "fails_after",
            fails_sooner
                .then(|| each(|work| quoted(&work.fails_after.unwrap_or(work.runs).to_string()))),
        ),
        ("dependency", text(job.dependency.as_ref())),
    ]);
    write_table(to, "jobs", &keys);
}

fn write_action(to: &mut String, SimAction { when, user, action, jobs, .. }: &SimAction) {
    let (time, restarts) = match *when {
        When::At(at) => (("at", text(Some(at - Time(0)))), 0),
        When::Into { attempt, after } => (("after", text(Some(after))), attempt),
    };
    let keys = [
        time,
        ("restarts", bare(Some(restarts).filter(|&restarts| restarts > 0))),
        ("user", text(Some(user))),
        ("do", text(Some(action.map_or("why", Action::verb)))),
        ("jobs", Some(list(jobs.iter().map(|job| quoted(job))))),
        ("for", text(if let Some(Action::Hold { lasting }) = action { *lasting } else { None })),
        ("hold", bare((*action == Some(Action::Requeue { hold: true })).then_some(true))),
    ];
    write_table(to, "actions", &keys);
}
