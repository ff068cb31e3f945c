//! How jobs shared a node, and how they were held to what they asked for: the select and task
//! plugins, and `cgroup.conf`.

use super::known;
use super::report::Report;
use super::settings::Unread;
use super::syntax::{Field, Line};
use crate::config::MemoryRule;
use crate::prelude::*;

#[derive(Default)]
pub(super) struct Sharing {
    pub memory: MemoryRule,
    /// A job without `--mem` or a default got all of a node's memory.
    pub gave_all_memory: bool,
    /// Jobs got whole cores, whatever their threads.
    pub by_core: bool,
    pub spreads: bool,
}

impl Sharing {
    /// `cgroup` has the lines of `cgroup.conf`, if there is one.
    pub fn read(conf: &Unread, cgroup: Option<Vec<Line>>, report: &mut Report) -> Sharing {
        let mut sharing = Sharing::selection(conf, report);
        let cgroup = cgroup.map(|lines| Unread::new(lines, report));
        let has = |key, word| conf.get(key).is_some_and(|field| field.mentions(word));
        let is_confined = has("TaskPlugin", "cgroup");
        let constrains = |key| {
            let field = cgroup.as_ref().and_then(|file| file.get(key));
            is_confined && field.is_some_and(Field::is_yes)
        };
        let is_unknown = is_confined && cgroup.is_none();
        let kills = constrains("ConstrainRAMSpace")
            || constrains("ConstrainSwapSpace")
            || has("JobAcctGatherParams", "overmemorykill")
            || conf.get("MemLimitEnforce").is_some_and(Field::is_yes);
        if sharing.memory == MemoryRule::Unreserved && (kills || is_unknown) {
            report.by_default("Slurm may have held a job to its --mem; Rota does so only where it reserves memory");
        } else if sharing.memory == MemoryRule::Capped && !kills && !is_unknown {
            sharing.memory = MemoryRule::Reserved;
        }
        if is_unknown {
            report.by_default(
                "there is no cgroup.conf beside it, so how Slurm confined jobs is not known",
            );
        } else {
            let pins = constrains("ConstrainCores") || has("TaskPlugin", "affinity");
            if !pins {
                report.by_default(
                    "Slurm let a job use every CPU; Rota holds one that asks for CPUs to those",
                );
            }
            if !constrains("ConstrainDevices") {
                report.by_default(
                    "Slurm let a job open every card; under root, Rota lets it open only its own",
                );
            }
        }
        for field in cgroup.iter().flat_map(|file| &file.0) {
            known::CGROUP.leave_out(field, report);
        }
        sharing
    }

    fn selection(conf: &Unread, report: &mut Report) -> Sharing {
        const WHOLE_NODES: &str = "Slurm gave each job whole nodes; in Rota that takes --exclusive";
        let is_linear = conf.get("SelectType").is_some_and(|kind| kind.mentions("linear"));
        match conf.get("SelectType") {
            Some(kind) if is_linear => report.changed_in(kind, WHOLE_NODES),
            Some(_) => {}
            None => {
                report.by_default(format!("without SelectType, and before 23.11, {WHOLE_NODES}"))
            }
        }
        let mut sharing = Sharing { by_core: true, ..Sharing::default() };
        if let Some(field) = conf.get("SelectTypeParameters") {
            for item in field.items() {
                let lower = item.to_ascii_lowercase();
                let unit = lower.trim_end_matches("_memory");
                match unit {
                    "cr_core" | "cr_cpu" | "cr_socket" if !is_linear => {
                        sharing.by_core = unit != "cr_cpu";
                        if !field.mentions("_memory") {
                            sharing.memory = MemoryRule::Unreserved;
                        }
                        if unit == "cr_socket" {
                            report
                                .changed_in(field, "Rota gives a job CPUs, and not whole sockets");
                        }
                    }
                    "cr" => report.changed_in(field, "Rota counts CPUs as well as memory"),
                    "cr_lln" => sharing.spreads = true,
                    _ => report.omit_field(field, format!("Rota has nothing like {item}")),
                }
            }
        }
        sharing.gave_all_memory = !is_linear && sharing.memory != MemoryRule::Unreserved;
        sharing
    }
}
