//! How a comparison opens: what was changed, for which jobs, and who gains and loses most.

use jiff::{SignedDuration, Zoned};
use rota_core::sim::{Comparison, Party, Scenario, ScenarioSource, WaitChange, Waits};
use rota_core::units::{Span, Time};
use rota_core::words::counted;

use super::difference::between_layers;

/// These sections have no bearing on a simulation, and `[notify]` holds secrets.
const IRRELEVANT: [&str; 4] = ["notify", "retention", "cards", "groups"];
const MAX_CHANGES: usize = 30;
const MAX_NAMED: usize = 3;

pub struct WhatIf {
    /// Each setting that differs, with its old and its new value.
    pub changes: Vec<[String; 3]>,
    /// When the jobs were submitted, as the end of a sentence.
    period: String,
}

impl WhatIf {
    /// `began` is the real time that the scenario's time 0 stands for.
    pub fn new(jobs: &Scenario, began: Option<&Zoned>, rules: [&ScenarioSource; 2]) -> WhatIf {
        let [before, after] = rules;
        let mut differences = between_layers(before.texts(), after.texts());
        // Rules that name no node keep the present ones.
        let keeps_nodes =
            between_layers([], after.texts()).iter().all(|one| one.section != "nodes");
        differences.retain(|one| {
            !(IRRELEVANT.contains(&&*one.section) || keeps_nodes && one.section == "nodes")
        });
        let mut changes: Vec<[String; 3]> = differences.iter().flat_map(|one| one.rows()).collect();
        if changes.len() > MAX_CHANGES {
            let rest = format!("and {} more", changes.len() - MAX_CHANGES);
            changes.truncate(MAX_CHANGES);
            changes.push([rest, String::new(), String::new()]);
        }
        let (first, last) = jobs.submissions().unwrap_or_default();
        WhatIf { changes, period: period(began, first, last) }
    }

    pub fn sentences(&self, comparison: &Comparison) -> Vec<String> {
        let Comparison { before, after, users, .. } = comparison;
        let mut all = Vec::new();
        if self.changes.is_empty() {
            all.push("No setting differs between the two runs.".into());
        }
        let jobs: u64 = users.iter().map(|user| user.after.jobs).sum();
        all.push(format!("Both runs have {}, submitted {}.", counted(jobs, "job"), self.period));
        if users.iter().all(|user| user.verdict == WaitChange::Same) {
            all.push("Nobody gains or loses.".into());
        } else {
            for (verdict, lead, nobody) in [
                (WaitChange::Gains, "Who gains most", Some("Nobody gains.")),
                (WaitChange::Loses, "Who loses most", Some("Nobody loses.")),
                (WaitChange::Mixed, "Who both gains and loses", None),
            ] {
                match most_changed(users, verdict) {
                    Some(names) => all.push(format!("{lead}: {names}.")),
                    None => all.extend(nobody.map(String::from)),
                }
            }
        }
        if before.preemptions + after.preemptions > 0 {
            all.push("A preempted job counts as waiting until the run that it keeps.".into());
        }
        all
    }
}

fn period(began: Option<&Zoned>, first: Time, last: Time) -> String {
    let Some(began) = began else {
        return if first == last {
            "at once".into()
        } else {
            format!("over {}", (last - first).rough())
        };
    };
    let [from, to] = [first, last].map(|time| {
        let since = SignedDuration::from_millis(time.0.try_into().unwrap_or(i64::MAX));
        began.saturating_add(since).date()
    });
    if from == to { format!("on {from}") } else { format!("from {from} to {to}") }
}

fn unfinished(waits: &Waits) -> u64 {
    waits.unstarted + waits.timed_out
}

/// Work that does not finish weighs more than any wait.
fn most_changed(users: &[Party], verdict: WaitChange) -> Option<String> {
    let mut chosen: Vec<&Party> = users.iter().filter(|user| user.verdict == verdict).collect();
    chosen.sort_by_key(|Party { before, after, .. }| {
        let wait = (after.mean_wait - before.mean_wait).abs() as u64;
        std::cmp::Reverse((unfinished(before).abs_diff(unfinished(after)), wait))
    });
    let named: Vec<String> = chosen.into_iter().take(MAX_NAMED).map(fate).collect();
    (!named.is_empty()).then(|| named.join(", "))
}

fn fate(Party { name, before, after, .. }: &Party) -> String {
    let mut changes = Vec::new();
    if unfinished(before) != unfinished(after) {
        changes.push(format!("unfinished jobs {} to {}", unfinished(before), unfinished(after)));
    }
    if before.unstarted < before.jobs && after.unstarted < after.jobs {
        let [was, is] =
            [before, after].map(|side| Span::from_secs(side.mean_wait.round() as u64).rough());
        changes.push(format!("mean wait {was} to {is}"));
    }
    format!("{name} ({})", changes.join("; "))
}
