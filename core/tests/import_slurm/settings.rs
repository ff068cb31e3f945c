//! Every setting in Slurm's manuals, against what an import makes of it.

use crate::*;

const SETTINGS: &str = include_str!("settings.txt");

const CONF: &str = "ClusterName=lab PreemptType=preempt/partition_prio PreemptMode=REQUEUE
PriorityType=priority/multifactor PriorityWeightFairshare=1 TaskPlugin=task/cgroup GresTypes=gpu
<cluster>
NodeName=ws[1-2] Gres=gpu:2 Features=a RealMemory=9000 CoresPerSocket=4 <node>
NodeName=other CPUs=2
NodeSet=some Nodes=other <set>
PartitionName=top Nodes=some PriorityTier=9
PartitionName=p Nodes=ws1 <partition>";
const GRES: &str = "NodeName=ws1 Name=gpu Count=2 <gres>";
const CGROUP: &str = "CgroupAutomount=yes\n<cgroup>";
const DUMP: &str =
    "QOS - 'q':<qos>\nAccount - 'b'\nAccount - 'a':<account>\nParent - 'a'\nUser - 'ann':<user>";
const PLACES: &str = "cluster node set partition gres cgroup qos account user";

fn with(place: &str, setting: &str) -> Imported {
    let files = [CONF, GRES, CGROUP, DUMP].map(|text| {
        let text = text.replace(&format!("<{place}>"), setting);
        PLACES.split(' ').fold(text, |text, place| text.replace(&format!("<{place}>"), ""))
    });
    try_files(files.each_ref().map(|text| &**text)).unwrap()
}

/// All but the one entry for what Rota does not need.
fn entries(imported: &Imported) -> Vec<&String> {
    let all = imported.left_out.iter().chain(&imported.changed).chain(&imported.contradictions);
    all.filter(|entry| !entry.contains("does not need")).collect()
}

#[test]
fn each_setting_is_carried_over_or_reported_or_only_concerns_slurms_daemons() {
    let mut faults = Vec::new();
    let (mut place, mut fate) = ("", "");
    for line in SETTINGS.lines().filter(|line| !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix("== ") {
            (place, fate) = heading.split_once(' ').unwrap();
            continue;
        }
        let plain = with(place, "");
        for word in line.split_whitespace() {
            let setting = if word.contains('=') { word.into() } else { format!("{word}=7") };
            let imported = with(place, &setting);
            let mut new = entries(&imported);
            new.retain(|entry| !entries(&plain).contains(entry));
            let key = word.split('=').next().unwrap();
            let found = if new.iter().any(|entry| entry.contains("does not know")) {
                "unknown"
            } else if imported.toml != plain.toml {
                "carried"
            } else if !new.is_empty() {
                "reported"
            } else if imported.left_out.last().is_some_and(|summary| summary.contains(key)) {
                "needless"
            } else {
                "dropped"
            };
            if found != fate {
                faults.push(format!("{place}: {setting} is {found}, not {fate}: {new:?}"));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}
