//! The settings that `sacctmgr add` repeats, in Slurm's layout.

use rota_core::slurm::{long_span, parse_time};

use super::Setting;

/// A setting's label for an association, its label for a QOS, and its other spellings.
const LABELS: [(&str, &str, &str); 15] = [
    ("Fairshare", "", "share shares"),
    ("", "Flags", ""),
    ("GrpJobs", "GrpJobs", ""),
    ("GrpSubmitJobs", "GrpSubmitJobs", "grpsubmit"),
    ("GrpTRES", "GrpTRES", ""),
    ("GrpTRESMins", "GrpTRESMins", ""),
    ("MaxJobs", "MaxJobsPerUser", "maxjobspu"),
    ("MaxSubmitJobs", "MaxSubmitJobsPerUser", "maxsubmit maxsubmitpu maxsubmitjobspu"),
    ("MaxTRES", "MaxTRESPerJob", "maxtrespj"),
    ("MaxTRESPerUser", "MaxTRESPerUser", "maxtrespu"),
    ("MaxWall", "MaxWall", "maxwalldurationperjob"),
    ("Parent", "", ""),
    ("", "Preempt", ""),
    ("", "Priority", ""),
    ("QOS", "", "qoslevel"),
];

pub fn of_association(settings: &[Setting]) -> Vec<String> {
    let line = |((label, _), value)| format!("  {label:<13} = {value}");
    labelled(settings).filter(|((label, _), _)| !label.is_empty()).map(line).collect()
}

pub fn of_qos(settings: &[Setting]) -> Vec<String> {
    let line = |((_, label), value): ((&str, &str), String)| {
        let width = if label == "MaxJobsPerUser" { 14 } else { 24 };
        format!("  {label:<width$} = {value}")
    };
    labelled(settings).filter(|((_, label), _)| !label.is_empty()).map(line).collect()
}

fn labelled(settings: &[Setting]) -> impl Iterator<Item = ((&'static str, &'static str), String)> {
    LABELS.into_iter().filter_map(move |(one, other, more)| {
        let is_it = |setting: &&Setting| {
            let mut spellings = more.split(' ').chain([one, other]);
            spellings.any(|spelling| spelling.eq_ignore_ascii_case(&setting.key))
        };
        let value = &settings.iter().rfind(is_it)?.value;
        let time = if one == "MaxWall" { parse_time(value).ok().and_then(|it| it.0) } else { None };
        Some(((one, other), time.map_or(value.clone(), long_span)))
    })
}
