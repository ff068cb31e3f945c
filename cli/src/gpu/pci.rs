//! How cards are connected as far as sysfs tells, whoever made them.

use std::path::PathBuf;

use rota_core::hardware::Distance;
use rota_core::words::Name;

use super::{Layout, read, resolve, system_path};

impl Layout {
    /// Adds what no driver has said of these cards.
    pub(super) fn complete(&mut self, cards: &[Name]) {
        let found = cards.iter().filter(|pci| !pci.is_empty()).filter_map(|pci| {
            Some((pci, resolve(&system_path(&format!("sys/bus/pci/devices/{pci}")))?))
        });
        let found: Vec<(&Name, PathBuf)> = found.collect();
        for (nth, &(pci, ref folder)) in found.iter().enumerate() {
            if self.near_cpus.iter().all(|(known, _)| known != pci)
                && let Some(list) = read(folder.join("local_cpulist"))
            {
                self.near_cpus.push((pci.clone(), cpus_in(&list)));
            }
            for &(other_pci, ref other) in &found[..nth] {
                let mut known = self.distances.iter();
                if !known.any(|(a, b, _)| [(a, b), (b, a)].contains(&(pci, other_pci))) {
                    self.distances.push((other_pci.clone(), pci.clone(), distance(folder, other)));
                }
            }
        }
        self.distances.retain(|&(.., distance)| distance != Distance::Far);
    }
}

/// A device's folder lies below those of its host bridge, its root port and any switches.
fn distance(one: &std::path::Path, other: &std::path::Path) -> Distance {
    let common =
        one.iter().zip(other).take_while(|(a, b)| a == b).map(|(part, _)| part.to_string_lossy());
    match common.skip_while(|part| !part.starts_with("pci") || !part.contains(':')).count() {
        0 if read(one.join("numa_node")) == read(other.join("numa_node")) => Distance::Numa,
        0 => Distance::Far,
        1 => Distance::Bridge,
        _ => Distance::Switch,
    }
}

/// `0-2,8` is 0, 1, 2 and 8.
fn cpus_in(list: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().map(Into::into).collect()
}

#[cfg(test)]
#[test]
fn distances_follow_the_tree_of_devices() {
    let from = |other: &str| {
        distance(
            "/sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:08.0/0000:03:00.0".as_ref(),
            other.as_ref(),
        )
    };
    assert_eq!(
        from("/sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:10.0/0000:04:00.0"),
        Distance::Switch
    );
    assert_eq!(from("/sys/devices/pci0000:00/0000:00:02.0/0000:05:00.0"), Distance::Bridge);
    assert_eq!(from("/sys/devices/pci0000:f0/0000:f0:02.0/0000:f1:00.0"), Distance::Numa);
    assert_eq!(cpus_in("0-2,8,x"), [0, 1, 2, 8]);
}
