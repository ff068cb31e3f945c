//! `rota show`.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_core::explain::Reason;
use rota_core::job::{Job, JobState, Rerun, Status, StopPurpose};
use rota_core::view::JobView;
use rota_core::words::{Name, printable};
use serde::Serialize;

use super::{arguments, date_and_time, tasks};
use crate::payload::sweep::Params;
use crate::payload::{Mode, shell_words, wrapper};
use crate::sys::clock;
use crate::wire::{Detail, Invocations, Private};

/// One job, and if a whole array was named, those of its tasks that failed.
pub struct Report<'a> {
    pub detail: &'a Detail,
    pub failed: &'a [&'a Job],
    /// The failed tasks that get a line of their own.
    pub described: &'a [&'a Job],
    pub params: &'a Invocations,
}

/// A job, with what only its owner and admins see.
#[derive(Serialize)]
pub struct DetailView {
    #[serde(flatten)]
    job: JobView,
    simulated: bool,
    idle: bool,
    hint: Option<String>,
    /// If a whole array was named, its tasks by state.
    tasks: Option<BTreeMap<JobState, u32>>,
    /// Likewise, the indices of those that failed.
    failed_tasks: Option<Vec<u32>>,
    #[serde(serialize_with = "super::json::as_object")]
    params: Params,
    command: Option<Vec<String>>,
    chdir: Option<String>,
    output: Option<String>,
    snapshot: Option<SnapshotView>,
}

#[derive(Serialize)]
struct SnapshotView {
    project: String,
    commit: Option<String>,
    modified: bool,
    /// The copy that the job ran in, by node or cluster.
    copies: BTreeMap<Name, String>,
}

impl SnapshotView {
    fn of(private: &Private) -> Option<SnapshotView> {
        let snapshot = private.command.snapshot.as_ref()?;
        let copies = private.workdirs.iter();
        Some(SnapshotView {
            project: snapshot.root.display().to_string(),
            commit: snapshot.commit.clone(),
            modified: snapshot.is_modified,
            copies: copies
                .map(|(node, copy)| (node.clone(), copy.path.display().to_string()))
                .collect(),
        })
    }

    fn lines(self, job: &Job) -> Vec<(&'static str, String)> {
        let code = match (self.commit, self.modified) {
            (Some(commit), false) => format!("commit {commit}"),
            (Some(commit), true) => format!("commit {commit}, with changes"),
            (None, _) => "no commit".into(),
        };
        let fetch = format!("; `rota fetch {}` brings back what it wrote", job.origin());
        let mut lines = vec![("Snapshot", code + if self.copies.is_empty() { "" } else { &fetch })];
        lines
            .extend(self.copies.iter().map(|(node, path)| ("Ran in", format!("{path} on {node}"))));
        lines
    }
}

impl Report<'_> {
    fn params_of(&self, job: &Job) -> Params {
        self.params.get(&job.id).map(|one| one.params.clone()).unwrap_or_default()
    }

    fn array_lines(&self) -> Vec<(&'static str, String)> {
        let Detail { job, tally, .. } = self.detail;
        let mut lines = Vec::new();
        if !tally.is_empty() {
            lines.push((
                "Array",
                format!("{}: {}", job.origin(), tasks::counts(tally.iter().copied())),
            ));
        }
        if !self.failed.is_empty() {
            lines.push(("Failed", tasks::label(self.failed)));
        }
        for task in self.described {
            let params = arguments::params(&self.params_of(task));
            let line = format!("{} {}  {params}", task.label(), state(task, None));
            lines.push(("", line.trim_end().into()));
        }
        lines
    }

    pub fn view(&self) -> DetailView {
        let detail = self.detail;
        let private = detail.private.as_ref();
        let text = |word: &std::ffi::OsString| word.to_string_lossy().into_owned();
        DetailView {
            job: JobView::new(&detail.job, detail.reason),
            simulated: detail.simulated,
            idle: detail.is_idle,
            hint: detail.hint.clone(),
            tasks: (!detail.tally.is_empty()).then(|| detail.tally.iter().copied().collect()),
            failed_tasks: (!detail.tally.is_empty()).then(|| tasks::indices(self.failed)),
            params: self.params_of(&detail.job),
            command: private.map(|private| private.command.words.iter().map(text).collect()),
            chdir: private.map(|private| text(&private.command.folder)),
            output: private.and_then(|private| private.output_file.as_ref()).map(text),
            snapshot: private.and_then(SnapshotView::of),
        }
    }

    pub fn print(&self) -> Result<()> {
        let detail = self.detail;
        let job = &detail.job;
        let spec = &job.spec;
        let mut lines = self.array_lines();
        let own_id = job.task.map_or(String::new(), |_| format!(" (id {})", job.id));
        let partitions = spec.partitions.join(",");
        let from = spec.from.as_ref().map_or(String::new(), |node| format!(" on {node}"));
        lines.extend([
            ("Job", format!("{}{own_id}", job.label())),
            ("Name", spec.name.to_string()),
            ("User", spec.user.to_string()),
            ("Account", format!("{} (partition {partitions}, QOS {})", spec.account, spec.qos)),
            ("State", state(job, detail.reason)),
            ("Asks", job.request().to_string()),
            (
                "Time limit",
                job.request().time_limit.map_or("none".into(), |limit| limit.to_string()),
            ),
            ("Submitted", date_and_time(job.submit) + &from),
        ]);
        lines.extend(conditions(job));
        lines.extend(detachment(detail).map(|text| ("Detached", text)));
        lines.extend(runs(detail).map(|text| ("Run", text)));
        lines.extend(efficiency(detail));
        if let Some(private) = &detail.private {
            let params = self.params_of(job);
            if !params.is_empty() {
                lines.push(("Parameters", arguments::params(&params)));
            }
            lines.push(("Command", shell_words(&private.command.words)));
            lines.push(("Folder", private.command.folder.display().to_string()));
            lines.extend(SnapshotView::of(private).into_iter().flat_map(|view| view.lines(job)));
            let kept = || format!("kept for `rota logs {}`", job.label());
            let output = private.output_file.as_ref();
            lines.push(("Output", output.map_or_else(kept, |path| path.display().to_string())));
        }
        for (key, value) in lines {
            say!("{key:<12}{}", printable(&value));
        }
        Ok(())
    }
}

fn state(job: &Job, reason: Option<Reason>) -> String {
    let detail = match &job.status {
        Status::Pending => reason.map(|reason| format!("{reason}; see `rota why {}`", job.label())),
        Status::Running(stop) => stop.as_ref().map(|stop| match stop.purpose {
            StopPurpose::Preempt { by } => format!("being preempted for job {by}"),
            _ => "being stopped".into(),
        }),
        Status::Ended(ending) => {
            let code = ending.exit_code.map(|code| format!("exit code {code}"));
            let parts: Vec<String> = code.into_iter().chain(job.ending_note()).collect();
            Some(parts.join("; ")).filter(|text| !text.is_empty())
        }
    };
    job.state().to_string() + &detail.map_or(String::new(), |text| format!(" ({text})"))
}

fn conditions(job: &Job) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    let awaits = job.spec.dependency.to_string();
    if !awaits.is_empty() {
        lines.push(("Depends on", awaits));
    }
    if let Some(begin) = job.not_before {
        lines.push(("Not before", date_and_time(begin.time)));
    }
    if let Some(hold) = &job.hold {
        let until = hold.until.map_or(String::new(), |at| format!(" until {}", date_and_time(at)));
        lines.push(("Held", format!("by {}{until}", hold.by)));
    }
    if let Some(promotion) = &job.promotion {
        let scope = promotion.scope.as_deref().unwrap_or("the cluster");
        lines.push(("Promoted", format!("within {scope}")));
    }
    if let Some(sent) = &job.sent {
        let id = sent.id.map_or(String::new(), |id| format!(", as job {id}"));
        lines.push(("Forwarded", format!("to {}{id}", sent.partition)));
    }
    lines.extend(job.spec.image.clone().map(|image| ("Image", image)));
    lines.extend(job.spec.mounts.clone().map(|mounts| ("Mounts", mounts)));
    if let Some(warning) = job.spec.warning {
        lines.push(("Warning", warning.to_string()));
    }
    for (key, kind) in [("Retries", Rerun::Retry), ("Resumes", Rerun::Resume)] {
        if let Some(max @ 1..) = job.spec.max_reruns(kind) {
            lines.push((key, format!("{} of {max} used", job.reruns_used(kind))));
        }
    }
    if !job.spec.requeueable {
        lines.push(("Requeue", "never".into()));
    }
    lines
}

fn detachment(Detail { job, private, .. }: &Detail) -> Option<String> {
    let since = job.detached.filter(|_| !job.state().is_final())?;
    let mut text = format!("since {}", date_and_time(since));
    let unused = job.current_run().and_then(|run| run.reading()).unwrap_or_default().unused;
    if unused.secs() > 0 {
        text += &format!(", idle for {}", unused.rough());
    }
    if let Some(Private { command, .. }) = private {
        if matches!(command.mode, Mode::Terminal(_)) {
            text += &format!("; `rota attach {}` rejoins it", job.label());
        } else if wrapper::service_folder(wrapper::JUPYTER, &command.words).is_some() {
            text += &format!("; `rota jupyter --attach {}` goes back to it", job.label());
        }
    }
    Some(text)
}

fn runs(detail: &Detail) -> impl Iterator<Item = String> {
    let simulated = if detail.simulated { " (simulated)" } else { "" };
    detail.job.runs.iter().map(move |run| {
        let (end, outcome) = run.end.unwrap_or((clock::wall_time(), JobState::Running));
        let start = date_and_time(run.start);
        let ran = (end - run.start).rough();
        let borrowed = if run.borrowed() > 0 { ", borrowed" } else { "" };
        let code = match run.exit_code {
            Some(code) if outcome == JobState::Failed => format!(" (exit code {code})"),
            _ => String::new(),
        };
        format!("{start} on {}{simulated}{borrowed}, {ran}, {outcome}{code}", run.place())
    })
}

fn efficiency(detail: &Detail) -> Vec<(&'static str, String)> {
    let reading = detail.job.runs.last().and_then(|run| run.reading()).unwrap_or_default();
    let figures = [
        reading.gpu_percent.map(|percent| format!("{percent}% of its GPU time")),
        reading.peak_vram.map(|size| format!("at most {} of GPU memory", size.rough())),
        reading.peak_mem.map(|size| format!("at most {} of host memory", size.rough())),
    ];
    let idle = || format!("it has done nothing with its GPU for {}", reading.idle.rough());
    let lines = [
        ("Used", figures.into_iter().flatten().reduce(|a, b| format!("{a}, {b}"))),
        ("Idle", detail.is_idle.then(idle)),
        ("Strayed", reading.strayed.then(|| "it has used a card that it was not given".into())),
        ("Hint", detail.hint.clone()),
    ];
    lines.into_iter().filter_map(|(key, text)| Some((key, text?))).collect()
}
