//! The texts that commands show to the lab's users, and the page must not show to its visitors. What
//! a node or another cluster said of a job can name the job's command or its folders.

use super::LiveSource;
use crate::job::Job;
use crate::prelude::*;
use crate::state::State;

const WITHHELD: &str = "see `rota why`";

/// Each text, and what is shown in its place.
pub(super) struct PrivateTexts(Vec<(String, &'static str)>);

impl PrivateTexts {
    pub fn of(LiveSource { state, rules_path, .. }: &LiveSource) -> PrivateTexts {
        let mut all = vec![(rules_path.clone(), "rota.toml")];
        let drains = state.cluster().nodes.iter().filter_map(|node| node.drain.as_ref());
        for drain in drains.filter(|drain| drain.by.is_none()) {
            all.push((drain.reason.clone(), "job after job failed on it"));
        }
        // The name of an outside process's program is no more public than a job's command.
        let cards = state.cluster().nodes.iter().flat_map(|node| &node.cards);
        let in_use =
            cards.filter(|card| !card.outside.is_empty()).filter_map(|card| card.set_aside.clone());
        for text in in_use.filter(|text| text.starts_with("in use by")) {
            all.push((text, "in use by a process that Rota did not put there"));
        }
        PrivateTexts(all)
    }

    pub fn hide(&self, text: &mut String) {
        for (private, public) in &self.0 {
            replace(text, private, public);
        }
    }

    /// As [`PrivateTexts::hide`], for a text about one job.
    pub fn hide_about(&self, state: &State, job: &Job, text: &mut String) {
        self.hide(text);
        for (_, why) in job.spec.passed_over.iter() {
            replace(text, why, WITHHELD);
        }
        // Once the cluster has taken the job, its reason is one of Slurm's codes.
        if let Some(sent) = job.sent.as_ref().filter(|sent| sent.id.is_none()) {
            replace(text, sent.reason.as_deref().unwrap_or_default(), WITHHELD);
        }
        for partition in &state.config().partitions {
            let Some(trouble) = state.trouble(&job.spec.user, &partition.name) else { continue };
            // The error is followed only by advice on logging in, which has the lab's own command.
            if let Some(at) = text.rfind(&format!(": {}. ", trouble.trim_end_matches('.'))) {
                text.replace_range(at.., &format!("; {WITHHELD}."));
            }
        }
    }
}

fn replace(text: &mut String, private: &str, public: &str) {
    // A sentence that quotes the text gives it its own full stop.
    let private = private.trim_end_matches('.');
    if !private.is_empty() {
        *text = text.replace(private, public);
    }
}
