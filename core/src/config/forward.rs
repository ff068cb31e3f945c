//! A partition's `forward` table: the Slurm cluster that gets its jobs.

use super::value::{SpanText, Text};
use crate::prelude::*;
use crate::units::{Mib, Span};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forward {
    /// A command that takes one shell command line as its last argument.
    pub via: Vec<String>,
    /// Options for every `sbatch`, before the job's own.
    pub options: Vec<String>,
    /// A line for the cluster's shell, run before Slurm's commands.
    pub setup: Option<String>,
    /// The longest pause between two polls of the cluster.
    pub poll: Span,
    /// A job that is expected to start in the lab within this time is not forwarded.
    pub(crate) wait: Span,
    /// The most jobs that one user may have on the cluster at once.
    pub(crate) most_jobs: usize,
    pub(crate) login: Option<String>,
    /// The cluster's types of card, smallest first.
    pub(crate) gpus: Vec<RemoteCard>,
    /// From a path in the lab to its path on the cluster.
    folders: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { vram = \"40G\", type = \"a100\" }")]
pub(crate) struct RemoteCard {
    #[serde(deserialize_with = "Text::parsed")]
    pub vram: Mib,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub feature: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { via = [\"ssh\", \"campus\"] }")]
pub(super) struct ForwardTable {
    via: Vec<String>,
    #[serde(default)]
    options: Vec<String>,
    setup: Option<String>,
    poll: Option<SpanText>,
    wait: Option<SpanText>,
    most_jobs: Option<usize>,
    login: Option<String>,
    #[serde(default)]
    gpus: Vec<RemoteCard>,
    #[serde(default)]
    folders: BTreeMap<String, String>,
}

impl ForwardTable {
    pub fn read(self) -> Result<Forward, String> {
        let ForwardTable { via, options, setup, poll, wait, most_jobs, login, mut gpus, folders } =
            self;
        gpus.sort_by_key(|card| card.vram);
        let poll = poll.map_or(Span::from_secs(30), SpanText::span);
        let is_rooted = |(here, there): (&String, &String)| {
            here.starts_with('/')
                && (there.starts_with('/') || there == "~" || there.starts_with("~/"))
        };
        let has_space =
            |word: &String| word.split('=').next().is_some_and(|name| name.contains(' '));
        let faults = [
            (via.first().is_none_or(String::is_empty), "`via` names no program"),
            (
                via.len() == 1 && via[0].contains(' ') && !via[0].contains('/'),
                "`via` is a list of words, as in [\"ssh\", \"campus\"]",
            ),
            (
                options.iter().any(|word| is_reserved(word)),
                "`options` may not have --array, --clusters, --comment, --test-only, --wait or --wrap, with which Rota would lose track of a job",
            ),
            (poll < Span::from_secs(1), "`poll` is at least \"1s\""),
            (most_jobs == Some(0), "`most_jobs` is at least 1"),
            (
                options.first().is_some_and(|first| !first.starts_with('-'))
                    || options.iter().any(|word| word.starts_with('-') && has_space(word)),
                "`options` are sbatch's, one word each, as in [\"-p\", \"gpu\"]",
            ),
            (
                gpus.len() > 1
                    && gpus.iter().any(|card| card.kind.is_none() && card.feature.is_none()),
                "each of several `gpus` needs the `type` or the `feature` that the cluster knows it by",
            ),
            (
                !folders.iter().all(is_rooted),
                "`folders` maps absolute paths, as in { \"/home/%u\" = \"~\", \"/data\" = \"/scratch/lab\" }",
            ),
        ];
        if let Some((_, why)) = faults.into_iter().find(|&(is_so, _)| is_so) {
            return Err(why.into());
        }
        let wait = wait.map_or(Span::from_secs(1800), SpanText::span);
        let most_jobs = most_jobs.unwrap_or(100);
        Ok(Forward { via, options, setup, poll, wait, most_jobs, login, gpus, folders })
    }
}

fn is_reserved(option: &str) -> bool {
    let name = option.split('=').next().unwrap_or_default();
    ["--array", "--cluster", "--clusters", "--comment", "--test-only", "--wait", "--wrap"]
        .contains(&name)
        || ["-a", "-M", "-W"].iter().any(|short| option.starts_with(short))
}

impl Forward {
    /// The cluster's name for a path, by the longest prefix that is mapped. It may begin with `~`.
    pub fn path_there(&self, user: &str, path: &[u8]) -> Vec<u8> {
        let filled = |text: &str| text.trim_end_matches('/').replace("%u", user).into_bytes();
        let matches = self.folders.iter().filter_map(|(here, there)| {
            let rest = path.strip_prefix(&filled(here)[..])?;
            rest.first().is_none_or(|&next| next == b'/').then(|| (rest, filled(there)))
        });
        match matches.min_by_key(|(rest, _)| rest.len()) {
            Some(([], there)) if there.is_empty() => b"/".into(),
            Some((rest, there)) => [&there, rest].concat(),
            None => path.into(),
        }
    }
}
