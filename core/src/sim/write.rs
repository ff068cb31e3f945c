//! Writing a workload as a scenario's tables.

use core::fmt::Write;

use super::scenario::{Scenario, SimAction, SimJob, When, Work};
use crate::job::{Action, Begin, JobOptions};
use crate::prelude::*;
use crate::units::Time;

/// JSON's escapes are TOML's too, but JSON leaves DEL as it is.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

impl Scenario {
    pub(super) fn workload_toml(&self) -> String {
        let mut text = String::new();
        self.jobs.iter().for_each(|job| write_job(&mut text, job, &self.options(job)));
        self.actions.iter().for_each(|action| write_action(&mut text, action));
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
    let begin = options.begin.map(|begin| match begin {
        Begin::At(at) => (at - Time(0)).to_string(),
        Begin::After(span) => format!("now+{span}"),
    });
    let keys = [
        ("id", bare(job.id)),
        ("name", text(Some(job.name()))),
        ("user", text(Some(&job.user))),
        ("account", text(options.account.as_ref())),
        ("partition", text(options.partition.as_ref())),
        ("qos", text(options.qos.as_ref())),
        ("at", text(Some(job.at - Time(0)))),
        ("count", bare(Some(job.count).filter(|&count| count > 1))),
        ("interactive", bare(job.interactive.then_some(true))),
        ("array", text(options.array.as_ref())),
        ("nodes", bare(options.nodes)),
        ("gpus", bare(options.gpus.as_ref().map(|gpus| gpus.count))),
        ("vram", text(options.vram)),
        ("share", bare(options.share.then_some(true))),
        ("exclusive", bare(options.exclusive.then_some(true))),
        ("nodelist", options.nodelist.as_ref().map(|hosts| quoted(&hosts.join(",")))),
        ("exclude", options.exclude.as_ref().map(|hosts| quoted(&hosts.join(",")))),
        ("gpu_type", text(options.gpu_type.as_ref())),
        ("constraint", text(options.constraint.as_ref())),
        ("gres", text(options.gres.as_ref())),
        ("cpus", bare(options.cpus)),
        ("mem", text(options.mem)),
        ("mem_per_gpu", text(options.mem_per_gpu)),
        ("time", text(options.time)),
        ("runs", Some(each(|work| quoted(&work.runs.to_string())))),
        (
            "exit_code",
            job.work
                .iter()
                .any(|work| work.exit_code > 0)
                .then(|| each(|work| work.exit_code.to_string())),
        ),
        ("dependency", text(job.dependency.as_ref())),
        ("begin", text(begin)),
        ("signal", text(options.signal)),
        ("hold", bare(options.hold.then_some(true))),
        ("immediate", bare(options.immediate.then_some(true))),
        ("no_requeue", bare(options.no_requeue.then_some(true))),
    ];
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
