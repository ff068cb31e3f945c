//! Which CPUs are threads of one core. Two jobs on one core slow each other down.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use crate::gpu::{numbered, system_path};

/// For each CPU, the first CPU of its core.
static CORES: LazyLock<BTreeMap<u32, u32>> = LazyLock::new(|| {
    let cpus = numbered(&system_path("sys/devices/system/cpu"), "cpu").into_iter();
    let each = cpus.filter_map(|(cpu, folder)| {
        let threads = std::fs::read_to_string(folder.join("topology/thread_siblings_list")).ok()?;
        Some((cpu, threads.split([',', '-', '\n']).next()?.parse().ok()?))
    });
    each.collect()
});

/// Puts the free CPUs in the order in which a job takes them: core by core, the near ones first. The
/// spare threads of other jobs' cores come last, so that they are used only when nothing else is left.
pub fn sort(free: &mut [u32], taken: &BTreeSet<&u32>, is_near: impl Fn(&u32) -> bool) {
    sort_on(&CORES, free, taken, is_near);
}

fn sort_on(
    cores: &BTreeMap<u32, u32>,
    free: &mut [u32],
    taken: &BTreeSet<&u32>,
    is_near: impl Fn(&u32) -> bool,
) {
    let core = |cpu: &u32| *cores.get(cpu).unwrap_or(cpu);
    let in_use: BTreeSet<u32> = taken.iter().map(|cpu| core(cpu)).collect();
    free.sort_by_cached_key(|cpu| (in_use.contains(&core(cpu)), !is_near(cpu), core(cpu), *cpu));
}

#[cfg(test)]
#[test]
fn jobs_share_a_core_only_when_no_whole_one_is_free() {
    // Four cores whose threads are numbered apart, as on most x86 machines. Cores 2 and 3 are near.
    let cores = (0..8).map(|cpu| (cpu, cpu % 4)).collect();
    let mut taken: Vec<u32> = Vec::new();
    for expected in [&[2, 6, 3][..], &[0, 4], &[1], &[7, 5]] {
        let mut free: Vec<u32> = (0..8).filter(|cpu| !taken.contains(cpu)).collect();
        sort_on(&cores, &mut free, &taken.iter().collect(), |cpu| cpu % 4 >= 2);
        assert_eq!(&free[..expected.len()], expected);
        taken.extend(expected);
    }
}
