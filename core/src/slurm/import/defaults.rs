//! What a job gets where it does not say: `DefCpuPerGPU`, and the three defaults for memory.

use super::report::Report;
use super::syntax::Field;
use super::table::quoted;
use crate::prelude::*;
use crate::units::Mib;

/// Keys of `[defaults]`, each with its value as TOML.
pub(super) type Defaults = Vec<(&'static str, String)>;

const MEMORY: [(&str, &str); 3] =
    [("DefMemPerGPU", "mem_per_gpu"), ("DefMemPerCPU", "mem_per_cpu"), ("DefMemPerNode", "mem")];

/// `take` gives the field with a key, from the cluster's settings or from a partition's.
pub(super) fn read(
    mut take: impl FnMut(&str, &mut Report) -> Option<Field>,
    reserves_memory: bool,
    report: &mut Report,
) -> Defaults {
    let mut defaults = Defaults::new();
    if let Some(field) = take("DefCpuPerGPU", report).filter(|field| !field.is_off()) {
        let count = field.number::<core::num::NonZeroU16>(report);
        defaults.extend(count.map(|count| ("cpus_per_gpu", count.to_string())));
    }
    let mut kept = None;
    for (theirs, ours) in MEMORY {
        let Some(field) = take(theirs, report).filter(|field| !field.is_off()) else { continue };
        if !reserves_memory {
            report.omit_field(&field, "Slurm did not schedule memory here, so it reserved nothing");
        } else if let Some(first) = kept {
            report.omit_field(&field, format!("Rota takes one default for memory: {first}"));
        } else if let Some(size) = field.parsed::<Mib>(report) {
            defaults.push((ours, quoted(size)));
            kept = Some(theirs);
        }
    }
    defaults
}

pub(super) fn has_memory(defaults: &Defaults) -> bool {
    defaults.iter().any(|(key, _)| key.starts_with("mem"))
}
