//! Translating limits from Slurm's names to Rota's, and back.

use std::collections::BTreeSet;

use anyhow::Result;
use rota_core::command::LimitSettings;
use rota_core::slurm::{long_span, minutes_as_hours, parse_time, tres_size};
use rota_core::units::{Mib, Span};
use rota_core::view::LabView;

use super::{Setting, bare_fault};

/// Slurm's names for a limit, and Rota's key. A key that ends in a dot takes a list of TRES.
const LIMITS: [(&str, &str); 9] = [
    ("grptres", "total."),
    ("grptresmins", "total.gpu_hours"),
    ("grpjobs", "total.running"),
    ("grpsubmit grpsubmitjobs", "total.queued"),
    ("maxtresperuser maxtrespu", "per_user."),
    ("maxjobs maxjobspu maxjobsperuser", "per_user.running"),
    ("maxsubmit maxsubmitjobs maxsubmitpu maxsubmitjobspu maxsubmitjobsperuser", "per_user.queued"),
    ("maxtres maxtrespj maxtresperjob", "per_job."),
    ("maxwall maxwalldurationperjob", "per_job.time"),
];

/// The limits of a scope as [`LabView::limit`] takes it, or those of one user there.
#[derive(Clone, Copy)]
pub struct LimitScope<'a> {
    pub lab: &'a LabView,
    pub scope: &'a str,
    pub user: Option<&'a str>,
}

impl LimitScope<'_> {
    /// What one user has in all is their limit for each user.
    fn key(&self, name: &str) -> Option<String> {
        let (_, key) =
            LIMITS.iter().find(|(names, _)| names.split(' ').any(|known| known == name))?;
        Some(if self.user.is_some() { key.replace("total", "per_user") } else { (*key).into() })
    }

    /// The keys and values for `rota.toml`; `None` if the setting is no limit.
    pub fn changes(&self, setting: &Setting) -> Result<Option<LimitSettings>> {
        let Setting { key: name, value, .. } = setting;
        let Some(key) = self.key(name) else { return Ok(None) };
        let invalid = |why: &str| bare_fault(format!(" Bad {name} value {value}: {why}"));
        let mut each = Vec::new();
        if key.ends_with('.') {
            for item in value.split(',') {
                let (tres, amount) =
                    item.split_once('=').ok_or_else(|| invalid("write it as gres/gpu=2,cpu=16"))?;
                let resource = resource_of(tres).ok_or_else(|| {
                    invalid("Rota limits cpu, mem, gres/gpu, gres/gpu:TYPE and gres/gpumem")
                })?;
                each.push((format!("{key}{resource}"), amount));
            }
        } else if key.ends_with("gpu_hours") {
            for item in value.split(',') {
                match item.split_once('=') {
                    Some((tres, minutes)) if tres.eq_ignore_ascii_case("gres/gpu") => {
                        each.push((key.clone(), minutes))
                    }
                    // Clearing a budget that Rota cannot have leaves things as asked.
                    Some((_, "-1")) => {}
                    _ => return Err(invalid("Rota budgets GPU minutes only; write gres/gpu=6000")),
                }
            }
        } else {
            each.push((key, value));
        }
        let mut changes = Vec::new();
        for (key, amount) in each {
            let amount = match key.rsplit('.').next() {
                _ if amount == "-1" => None,
                Some("time") => {
                    let span = parse_time(amount).map_err(|why| invalid(&why))?.0;
                    span.map(|span| span.min(self.longest_time()).to_string())
                }
                Some("gpu_hours") => {
                    let minutes = amount.parse().map_err(|_| invalid("write whole minutes"))?;
                    Some(minutes_as_hours(minutes))
                }
                Some("mem" | "vram") => {
                    Some(amount.parse::<Mib>().map_err(|why| invalid(&why))?.to_string())
                }
                _ => Some(amount.into()),
            };
            if amount.is_some() || self.lab.limit(self.scope, self.user, &key).is_some() {
                let key = self.user.map_or(key.clone(), |user| format!("except.{user}.{key}"));
                changes.push((key, amount));
            }
        }
        Ok(Some(changes))
    }

    /// A user's `MaxWall` never lifts the `MaxTime` of their partition.
    fn longest_time(&self) -> Span {
        let usual = self.lab.limit(self.scope, None, "per_job.time");
        match usual {
            Some(secs) if self.scope.starts_with("partition ") => Span::from_secs(secs),
            _ => Span::MAX,
        }
    }

    /// The limit as Slurm shows it; `None` if the field is no limit.
    pub fn show(&self, field: &str) -> Option<String> {
        let key = self.key(field)?;
        // A user has the account's limits for each user and job, and none of its totals.
        let inherits = !field.starts_with("grp");
        let get = |key: &str| match self.lab.limit(self.scope, self.user, key) {
            None if inherits => self.lab.limit(self.scope, None, key),
            own => own,
        };
        if self.user.is_some() && ["grpjobs", "grpsubmit"].contains(&field) {
            return Some(String::new());
        } else if !key.ends_with('.') {
            return Some(match get(&key) {
                Some(max) if key.ends_with("time") => long_span(Span::from_secs(max)),
                Some(max) if key.ends_with("gpu_hours") => format!("gres/gpu={}", max / 60),
                Some(max) => max.to_string(),
                None => String::new(),
            });
        }
        let tres =
            self.lab.limits.iter().filter(|limit| limit.scope == self.scope).filter_map(|limit| {
                let max = get(&limit.key)?;
                Some(match limit.key.strip_prefix(&key)? {
                    "cpus" => format!("cpu={max}"),
                    "mem" => format!("mem={}", tres_size(Mib(max))),
                    "vram" => format!("gres/gpumem={}", tres_size(Mib(max))),
                    gpus => format!("gres/gpu{}={max}", gpus.strip_prefix("gpus")?),
                })
            });
        Some(Vec::from_iter(BTreeSet::from_iter(tres)).join(","))
    }
}

/// The last part of Rota's key for a limit on one of Slurm's trackable resources.
fn resource_of(tres: &str) -> Option<String> {
    Some(match &*tres.to_ascii_lowercase() {
        "cpu" => "cpus".into(),
        "mem" => "mem".into(),
        "gres/gpumem" | "gres/vram" | "gres/vmem" | "gres/gpumemory" => "vram".into(),
        "gres/gpu" => "gpus".into(),
        gres => format!("gpus:{}", gres.strip_prefix("gres/gpu:")?),
    })
}
