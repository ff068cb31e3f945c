//! What an import carries over so that jobs fare as they did, and what it reports where they will not.

use rota_core::sim::{Scenario, ScenarioSource};

use crate::*;

/// Runs the jobs, given as inline tables, under the imported rules.
#[track_caller]
fn runs(imported: &Imported, jobs: &str) {
    let mut source = ScenarioSource::new("rota.toml", &imported.toml);
    source.overlay("jobs", &format!("jobs = [{jobs}]"));
    let report = Scenario::read(&source).unwrap().run(|_, _| {}).report();
    assert_eq!(report.unmet, [""; 0], "{}", imported.toml);
    assert!(report.expectations > 0);
}

fn tells(imported: &Imported, words: &str) -> bool {
    imported.changed.iter().any(|entry| entry.contains(words))
}

const NODE: &str = "NodeName=ws CPUs=16 RealMemory=64000 Gres=gpu:4,vram:no_consume:24G";

#[test]
fn memory_keeps_jobs_apart_only_where_slurm_counted_it() {
    for (parameters, starts) in [
        ("CR_Core", "'0s'"),
        ("cr_cpu,CR_LLN", "'0s'"),
        ("CR_Socket", "'0s'"),
        ("CR_Core_Memory", "['0s', '1h']"),
        ("CR_CPU_Memory", "['0s', '1h']"),
        ("CR_CORE_DEFAULT_DIST_BLOCK", "['0s', '1h']"),
    ] {
        runs(
            &conf(&format!(
                "SelectType=select/cons_tres\nSelectTypeParameters={parameters}\n{NODE}"
            )),
            &format!(
                "{{ gpus = 1, mem = '50G', runs = '1h', count = 2, expect = {{ start = {starts} }} }}"
            ),
        );
    }
}

#[test]
fn a_job_is_held_to_its_memory_only_where_slurm_held_it() {
    for (setting, cgroup, is_held) in [
        ("TaskPlugin=task/affinity", "ConstrainRAMSpace=yes", false),
        ("TaskPlugin=task/cgroup", "ConstrainCores=yes", false),
        ("TaskPlugin=task/cgroup", "ConstrainRAMSpace=yes", true),
        ("TaskPlugin=task/cgroup", "", true),
        ("JobAcctGatherParams=OverMemoryKill", "", true),
    ] {
        let imported = try_files([&format!("{NODE}\n{setting}"), "", cgroup, ""]).unwrap();
        assert_eq!(!imported.toml.contains("memory = \"reserved\""), is_held, "{setting} {cgroup}");
    }
}

#[test]
fn the_servers_node_gets_its_hosts_name() {
    for (lines, name) in [
        ("NodeName=localhost", HOST),
        ("NodeName=n NodeHostname=localhost", HOST),
        ("NodeName=n NodeAddr=127.0.0.1", HOST),
        ("NodeName=n NodeHostname=here.example.edu", HOST),
        ("NodeName=n NodeHostname=ws7 NodeAddr=127.0.0.1", "ws7"),
        ("SlurmctldHost=head\nNodeName=n NodeHostname=head", "head"),
        ("SlurmctldHost=head(10.0.0.1)\nNodeName=n NodeAddr=10.0.0.1", "head"),
    ] {
        let slurms = if lines.contains("NodeName=n") { "n" } else { "localhost" };
        let imported = conf(&format!("{lines} CPUs=2\nPartitionName=p Nodes={slurms}"));
        writes(&imported, &format!("[nodes.{name}]\ncpus = 2\n"));
        writes(&imported, &format!("nodes = [\"{name}\"]"));
        assert!(tells(&imported, &format!("host's name: {name}")), "{:?}", imported.changed);
        assert!(!imported.toml.contains("127.0.0.1"), "{}", imported.toml);
    }
    writes(&conf("SlurmctldHost=ws1\nNodeName=ws1 NodeAddr=127.0.0.1"), "[nodes.ws1]\n");
}

#[test]
fn another_machine_keeps_slurms_name_and_is_reached_by_its_hosts() {
    let imported = conf("NodeName=n[1-2] NodeHostname=box[7-8]");
    writes(&imported, "[nodes.n2]\naddress = \"box8\"");
    assert!(tells(&imported, "n[1-2]: its NodeHostname"), "{:?}", imported.changed);
}

#[test]
fn nodes_on_one_machine_become_one() {
    let imported =
        conf("NodeName=n[1-3] NodeHostname=localhost CPUs=2\nPartitionName=p Nodes=n[2-3]");
    writes(&imported, "[nodes.here]\n\n[partitions.p]\nnodes = [\"here\"]\n");
    assert!(tells(&imported, "n[1-3]: several nodes on one machine"), "{:?}", imported.changed);
}

#[test]
fn what_slurm_kept_from_jobs_stays_kept() {
    let imported = site("NodeName=a Gres=gpu:2", "Name=gpu File=/dev/nvidia[1,3]", "");
    writes(&imported, "exclude_gpus = [0, 2]");
    writes(
        &conf("NodeName=a Sockets=1 CoresPerSocket=8 ThreadsPerCore=2 CoreSpecCount=1"),
        "cpus = 14",
    );
    writes(&conf("NodeName=a CPUs=8 CpuSpecList=0,6-7"), "cpus = 5");
    writes(&conf("PartitionName=p Nodes=ALL AllowGroups=staff"), "users = [\"root\", \"@staff\"]");
}

#[test]
fn a_preempting_partition_stays_with_the_users_who_had_it() {
    let partitions = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\nKillWait=0
        PartitionName=regular Nodes=ws Default=YES
        PartitionName=Special Nodes=ws PriorityTier=9 PreemptMode=OFF MaxTime=120";
    let accounts = "Account - lab\nParent - lab\nUser - bo:Partition='regular'
        User - ann:Partition='regular'\nUser - ann:Partition='special':MaxJobs=1:MaxWall=600";
    let imported = site(&format!("{NODE}\n{partitions}"), "", accounts);
    says(&imported.left_out, &[]);
    runs(
        &imported,
        "{ user = 'bo', partition = 'Special', runs = '1h', expect = { refused = true } },
         { user = 'stranger', partition = 'Special', runs = '1h', expect = { refused = true } },
         { user = 'ann', partition = 'Special', time = '3h', expect = { refused = true } },
         { user = 'bo', gpus = 4, runs = '9h', expect = { state = 'completed' } },
         { user = 'ann', partition = 'Special', gpus = 1, at = '1h', runs = '1h', count = 2, expect = { start = ['1h', '2h'] } },
         { user = 'ann', at = '1d', runs = '1h', count = 2, expect = { start = '1d' } }",
    );
    let unknown = dump("Account - lab\nParent - lab\nUser - ann:Partition=gone");
    says(&unknown.contradictions, &[("dump, line 3", "no such partition")]);
    writes(&unknown, "partitions.ann = []");
}

#[test]
fn the_clusters_and_each_partitions_defaults_are_kept() {
    let imported = conf(&format!(
        "DefCpuPerGPU=8\nDefMemPerCPU=1000\n{NODE}\nPartitionName=p Nodes=ws Default=YES
         PartitionName=q Nodes=ws DefaultTime=5 DefCpuPerGPU=2 DefMemPerGPU=4096"
    ));
    writes(&imported, "[defaults]\ncpus_per_gpu = 8\nmem_per_cpu = \"1000M\"\n");
    writes(&imported, "defaults = { time = \"5m\", cpus_per_gpu = 2, mem_per_gpu = \"4G\" }");
    runs(
        &imported,
        "{ gpus = 1, runs = '1h', count = 3, expect = { start = ['0s', '0s', '1h'] } }",
    );
}

#[test]
fn each_of_slurms_defaults_that_rota_lacks_is_reported_unless_the_site_changed_it() {
    for (words, setting) in [
        ("whole nodes", "SelectType=select/cons_tres"),
        ("over its partition's limits", "EnforcePartLimits=ALL"),
        ("can never be met", "DependencyParameters=kill_invalid_depend"),
        ("can never be met", "SchedulerParameters=kill_invalid_depend"),
        ("was down", "ReturnToService=2"),
        ("all of a node's memory", "DefMemPerCPU=1000"),
        ("no partition is the default", "PartitionName=q Nodes=ws Default=YES"),
        ("is a node too", "SlurmctldHost=ws"),
        ("use every CPU", "TaskPlugin=task/affinity"),
        ("open every card", "TaskPlugin=task/cgroup"),
        ("did not enforce the dump's limits", "AccountingStorageEnforce=limits"),
        ("any QOS", "AccountingStorageEnforce=qos"),
        ("counted for nothing", "PriorityWeightQOS=100"),
    ] {
        let with = |setting: &str| {
            let conf = format!("{NODE}\nPartitionName=p Nodes=ALL\n{setting}");
            let dump = "Account - a:MaxJobs=2\nQOS - high:Priority=5";
            try_files([&conf, "", "ConstrainDevices=yes", dump]).unwrap()
        };
        assert!(tells(&with(""), words), "{words}: {:#?}", with("").changed);
        assert!(!tells(&with(setting), words), "{setting}");
    }
}

#[test]
fn a_partitions_qos_is_reported_where_it_hides_normals_preemption() {
    let conf = format!(
        "PreemptType=preempt/qos PreemptMode=REQUEUE\n{NODE}\nPartitionName=p Nodes=ws QOS=cap"
    );
    let dump = "QOS - 'cap':MaxJobsPU=1\nQOS - 'low'\nQOS - 'normal':Preempt='low'";
    assert!(tells(&try_files([&conf, "", "", dump]).unwrap(), "in place of normal's"));
}
