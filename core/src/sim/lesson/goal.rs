//! The goals of a lesson's challenge, and how far a run meets them.

use crate::config::value::SpanText;
use crate::job::{Job, JobState, Status};
use crate::prelude::*;
use crate::sim::metrics::times_preempted;
use crate::units::{Span, Time};
use crate::words::counted;

/// Bounds on the jobs of one name or user, or on all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a goal, as { job = \"train\", start_by = \"1h\" }")]
pub(super) struct Goal {
    pub job: Option<String>,
    pub user: Option<String>,
    start_by: Option<SpanText>,
    end_by: Option<SpanText>,
    max_wait: Option<SpanText>,
    min_gpus: Option<u64>,
    max_gpus: Option<u64>,
    max_preemptions: Option<usize>,
    /// Whether each job must, or must not, first start ahead of its turn.
    backfilled: Option<bool>,
}

/// One bound of a goal, and what the run has for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Finding {
    pub text: String,
    pub met: bool,
    pub found: String,
}

impl Goal {
    pub fn concerns(&self, name: &str, user: &str) -> bool {
        self.job.as_deref().is_none_or(|job| job == name)
            && self.user.as_deref().is_none_or(|owner| owner == user)
    }

    /// The time by which each job must have started or ended.
    pub fn deadline(&self) -> Option<Span> {
        self.start_by.iter().chain(&self.end_by).map(|bound| bound.span()).min()
    }

    pub fn findings(&self, jobs: &[&Job]) -> Vec<Finding> {
        let subject = match (&self.job, &self.user) {
            (Some(name), Some(user)) => format!("Every {name} job of {user}"),
            (Some(name), _) if jobs.len() > 1 => format!("Every {name} job"),
            (Some(name), _) => name.clone(),
            (None, Some(user)) => format!("Every job of {user}"),
            (None, None) => "Every job".into(),
        };
        // The worst job counts. There is no worst if there are no jobs, or one never got that far.
        let timed = |verb: &str, bound: Option<SpanText>, of: fn(&Job) -> Option<Span>| {
            let bound = bound?.span();
            let all: Option<Vec<Span>> = jobs.iter().map(|job| of(job)).collect();
            let worst = all.and_then(|all| all.into_iter().max());
            Some(Finding {
                text: format!("{subject} {verb} {bound}"),
                met: worst.is_some_and(|worst| worst <= bound),
                found: worst.map_or("never".into(), |worst| worst.to_string()),
            })
        };
        let completion = |job: &Job| match &job.status {
            Status::Ended(ending) if ending.state == JobState::Completed => {
                Some(ending.at - Time(0))
            }
            _ => None,
        };
        let gpus = peak_gpus(jobs);
        let preemptions: usize = jobs.iter().map(|job| times_preempted(job)).sum();
        let who = self.job.as_deref().or(self.user.as_deref()).unwrap_or("The lab");
        let all = [
            timed("starts by", self.start_by, |job| Some(job.runs.first()?.start - Time(0))),
            timed("completes by", self.end_by, completion),
            timed("waits at most", self.max_wait, |job| Some(job.runs.first()?.start - job.submit)),
            self.min_gpus.map(|min| Finding {
                text: format!("{who} holds at least {} at some time", counted(min, "GPU")),
                met: gpus >= min,
                found: counted(gpus, "GPU"),
            }),
            self.max_gpus.map(|max| Finding {
                text: format!("{who} holds at most {} at once", counted(max, "GPU")),
                met: gpus <= max,
                found: counted(gpus, "GPU"),
            }),
            self.max_preemptions.map(|max| Finding {
                text: match max {
                    0 => format!("{who} suffers no preemption"),
                    _ => format!("{who} suffers at most {}", counted(max, "preemption")),
                },
                met: preemptions <= max,
                found: counted(preemptions, "preemption"),
            }),
            self.backfilled.map(|wanted| {
                let firsts = || jobs.iter().filter_map(|job| job.runs.first());
                let started = !jobs.is_empty() && firsts().count() == jobs.len();
                let met = started && firsts().all(|run| run.backfilled == wanted);
                let turn = |ahead| if ahead { "ahead of its turn" } else { "in its turn" };
                Finding {
                    text: format!("{subject} starts {}", turn(wanted)),
                    met,
                    found: if started { turn(wanted == met) } else { "never" }.into(),
                }
            }),
        ];
        all.into_iter().flatten().collect()
    }
}

fn peak_gpus(jobs: &[&Job]) -> u64 {
    let mut changes: Vec<(Time, i64)> = Vec::new();
    for run in jobs.iter().flat_map(|job| &job.runs) {
        let Some((end, _)) = run.end else { continue };
        changes.extend([(run.start, i64::from(run.gpus())), (end, -i64::from(run.gpus()))]);
    }
    changes.sort_unstable();
    let (mut held, mut peak) = (0, 0);
    for (_, change) in changes {
        held += change;
        peak = peak.max(held);
    }
    peak as u64
}
