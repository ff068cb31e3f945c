//! Importing a Slurm site's files. Every import here is also read back as a configuration.

mod meaning;
mod settings;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use rota_core::config::{Config, Source};
use rota_core::hostlist::expand as expand_hosts;
use rota_core::slurm::import::{Imported, Input, Site, import, includes};

const LAB: [&str; 3] = [
    include_str!("../sites/lab/slurm.conf"),
    include_str!("../sites/lab/gres.conf"),
    include_str!("../sites/lab/accounts.dump"),
];

/// The name of the machine that imports.
const HOST: &str = "here";

fn try_site(conf: &str, gres: &str, dump: &str) -> Result<Imported, String> {
    try_files([conf, gres, "", dump])
}

fn try_files([conf, gres, cgroup, dump]: [&str; 4]) -> Result<Imported, String> {
    let given = |name, text| Some(Input { name, text }).filter(|input| !input.text.is_empty());
    let conf = Input { name: "slurm.conf", text: conf };
    let (gres, cgroup, dump) =
        (given("gres.conf", gres), given("cgroup.conf", cgroup), given("dump", dump));
    let imported = import(Site { conf, included: &[], gres, cgroup, dump, host: HOST })?;
    if let Err(error) = Config::read(&Source::new("rota.toml", &imported.toml)) {
        panic!("{error}\n{}", imported.toml);
    }
    Ok(imported)
}

fn site(conf: &str, gres: &str, dump: &str) -> Imported {
    try_site(conf, gres, dump).unwrap()
}

fn conf(text: &str) -> Imported {
    site(text, "", "")
}

fn dump(text: &str) -> Imported {
    site("ClusterName=lab\nPreemptType=preempt/qos\nPreemptMode=REQUEUE", "", text)
}

#[track_caller]
fn writes(imported: &Imported, text: &str) {
    assert!(imported.toml.contains(text), "no `{text}` in\n{}", imported.toml);
}

/// Each entry begins with its place, and has the words after it somewhere.
#[track_caller]
fn says(entries: &[String], expected: &[(&str, &str)]) {
    let matches = |(entry, (place, words)): (&String, &(&str, &str))| {
        entry.starts_with(&format!("{place}: ")) && entry.contains(words)
    };
    let all = entries.len() == expected.len() && entries.iter().zip(expected).all(matches);
    assert!(all, "expected {expected:#?}, got {entries:#?}");
}

#[test]
fn a_whole_lab_is_imported() {
    let lab = site(LAB[0], LAB[1], LAB[2]);
    assert!(lab.toml == include_str!("../sites/lab/rota.toml"), "{}", lab.toml);
    says(&lab.contradictions, &[]);
    let plumbing = "SlurmctldHost, SlurmUser, SlurmdPort, SelectType";
    says(&lab.left_out, &[("slurm.conf, line 16", "Epilog"), ("slurm.conf, line 3", plumbing)]);
}

#[test]
fn other_files_are_refused() {
    for text in ["", "some prose", "[cluster]\nadmins = []", LAB[1], LAB[2]] {
        assert!(try_site(text, "", "").unwrap_err().contains("not a slurm.conf"), "{text}");
    }
}

#[test]
fn node_lines_come_in_many_forms() {
    for (line, table) in [
        ("nodename=n[8] cpus = 4\r\n", "[nodes.n8]\ncpus = 4\n"),
        ("NodeName=a,\\\n  b Procs=2 # CPUs=9", "[nodes.\"a,b\"]\ncpus = 2\n"),
        ("NodeName=a Boards=2 SocketsPerBoard=2 CoresPerSocket=3", "cpus = 12\n"),
        ("NodeName=a RealMemory=1 Features= Weight=3", "[nodes.a]\nweight = 3\n"),
        ("NodeName=a Gres=gpu:8", "[{ type = \"gpu\", count = 8 }]"),
        ("NodeName=a Gres=gpu:3090:2", "[{ type = \"3090\", count = 2 }]"),
        ("NodeName=a Gres=gpu:tesla_v100-sxm2-32gb:1", "type = \"tesla_v100-sxm2-32gb\""),
        ("NodeName=a Gres=bandwidth:4K,shard:8", "gres = { bandwidth = 4096 }"),
        ("NodeName=a[1-2] NodeAddr=10.0.0.[5-6]", "[nodes.a2]\naddress = \"10.0.0.6\""),
    ] {
        let imported = conf(line);
        writes(&imported, table);
        says(&imported.contradictions, &[]);
    }
}

#[test]
fn a_memory_resource_becomes_each_cards_vram() {
    for (resource, vram) in [
        ("vmem:32510", "32510M"),
        ("gpumem:20g", "20G"),
        ("gpumemory:no_consume:40G", "40G"),
        ("VRAM:24", "24G"),
        ("gpumemory:42949672960", "40G"),
        ("gpumemory:no_consume:11811160064", "11G"),
        ("gpumem:40K", "40960M"),
    ] {
        let imported = conf(&format!("NodeName=a Gres=gpu:x:2,{resource}"));
        writes(&imported, &format!("gpus = [{{ type = \"x\", vram = \"{vram}\", count = 2 }}]"));
    }
    writes(&site("NodeName=a Gres=gpu:1", "Name=vmem Count=16G", ""), "vram = \"16G\"");
}

#[test]
fn a_colon_where_a_comma_belongs_is_reported_on_its_own_line() {
    let imported = conf("NodeName=a \\\n Gres=gpu:tesla_v100:3:vmem:32510");
    says(&imported.contradictions, &[("slurm.conf, line 2", "a colon where a comma belongs")]);
    writes(&imported, "{ type = \"tesla_v100\", vram = \"32510M\", count = 3 }");
}

#[test]
fn one_type_in_two_cases_is_one_type() {
    let imported = conf("NodeName=a1 Gres=gpu:v100:1\nNodeName=a2 Gres=gpu:V100:1");
    says(&imported.contradictions, &[("slurm.conf, line 2", "`v100` at slurm.conf, line 1")]);
    writes(&imported, "[nodes.\"a[1-2]\"]");
}

#[test]
fn slurm_conf_may_contradict_itself() {
    for (second_line, words) in [
        ("NodeName=a", "declared already"),
        ("NodeName=b CPUs=5 Sockets=2 CoresPerSocket=4", "make 8"),
        ("NodeName=b RealMemory=100 MemSpecLimit=200", "RealMemory"),
        ("NodeName=b Gres=vmem:16G", "no GPU"),
        ("NodeName=b Gres=gpu:x:1,gpu:y:1,vmem:16G", "two types"),
        ("NodeName=b Gres=fpga:1\nGresTypes=gpu", "GresTypes does not list fpga"),
        ("NodeName=b[1-99999999]", "more than"),
        ("NodeName=b stray", "not KEY=VALUE"),
        ("PartitionName=p Nodes=a,c[1-3]", "c[1-3]: no node line"),
        ("PartitionName=p Nodes=a MaxTime=10 DefaultTime=20", "longer than"),
        ("PartitionName=p Nodes=a MaxTime=soon", "not a duration"),
        ("PreemptType=preempt/qos", "PreemptMode is off"),
        ("KillWait=1 KillWait=2", "replaces KillWait=1"),
    ] {
        let imported = conf(&format!("NodeName=a\n{second_line}"));
        says(&imported.contradictions, &[("slurm.conf, line 2", words)]);
    }
}

#[test]
fn the_two_files_may_disagree() {
    let (node, device) = ("slurm.conf, line 1", "gres.conf, line 1");
    for (nodes, gres, place, words) in [
        (
            "a Gres=gpu:8",
            "Name=gpu File=/dev/nvidia0",
            node,
            "gpu:8, but gres.conf, line 1 has gpu:1",
        ),
        ("a Gres=gpu:x:1", "Name=gpu Type=y File=/dev/dri/renderD128", node, "has gpu:y:1"),
        ("a Gres=gpu:x:1", "Name=gpu Type=X File=/dev/nvidia0", device, "one type"),
        ("a Gres=gpu:3", "Name=gpu Count=3 File=/dev/nvidia[0-1]", device, "2 devices"),
        ("a", "NodeName=a Name=gpu File=/dev/nvidia0", device, "not on the node line"),
        ("a,b", "Name=gpu File=/dev/nvidia0", device, "on no node line"),
        ("a", "NodeName=b Name=gpu File=/dev/nvidia0", device, "b: no node line"),
        ("n[1-3] Gres=gpu:1", "Name=gpu File=/dev/nvidia0", device, "n[1-3] all draw on"),
        ("a,b NodeHostname=h Gres=gpu:1", "NodeName=a,b Name=gpu File=/dev/x", device, "twice"),
    ] {
        says(&site(&format!("NodeName={nodes}"), gres, "").contradictions, &[(place, words)]);
    }
}

#[test]
fn autodetect_leaves_nothing_to_compare() {
    let imported = site("NodeName=a Gres=gpu:4", "NodeName=a AutoDetect=nvidia", "");
    says(&imported.contradictions, &[]);
    writes(&imported, "count = 4");
}

#[test]
fn the_last_of_several_default_partitions_is_the_default() {
    let imported =
        conf("PartitionName=p Nodes=ALL Default=YES\nPartitionName=q Nodes=ALL Default=YES");
    says(&imported.contradictions, &[("slurm.conf, line 2", "both the default")]);
    writes(&imported, "[partitions.p]\n\n[partitions.q]\ndefault = true\n");
}

#[test]
fn higher_tiers_preempt_those_that_allow_it() {
    let imported = conf(
        "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=DEFAULT Nodes=ALL
         PartitionName=low\nPartitionName=safe PreemptMode=off\nPartitionName=high Priority=9",
    );
    writes(&imported, "[partitions.high]\ntier = 9\npreempt_mode = \"cancel\"\n");
    writes(&imported, "[partitions.safe]\ntier = 1\n\n");
    writes(&imported, "[partitions.low]\ntier = 1\npreempt_mode = \"cancel\"\n");
    says(&imported.left_out, &[]);
    let suspends =
        "PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG\nPartitionName=p Nodes=ALL";
    says(&conf(suspends).left_out, &[("slurm.conf, line 2", "requeues")]);
}

#[test]
fn each_setting_that_cannot_be_kept_has_its_own_entry() {
    for line in [
        "PartitionName=p Nodes=ALL Shared=YES:4",
        "PartitionName=p Nodes=ALL State=DOWN",
        "PartitionName=p Nodes=ALL OverTimeLimit=UNLIMITED",
        "PartitionName=p Nodes=ALL AllowAccounts=optics",
        "PartitionName=p Nodes=ALL QOS=capped",
        "PartitionName=p",
        "NodeName=a State=DRAIN",
        "MpiDefault=pmix",
        "SomethingNewPort=0",
        "JobRequeue=0",
        "TaskProlog=/bin/true",
        "SallocDefaultCommand=\"srun --pty bash\"",
        "Include missing.conf",
    ] {
        let left_out = conf(&format!("ClusterName=lab\n{line}")).left_out;
        says(&left_out, &[("slurm.conf, line 2", "")]);
        assert!(!left_out[0].contains("does not need"), "{left_out:?}");
    }
}

#[test]
fn the_scheduler_keeps_its_order_and_memory_is_reserved_only_if_it_was() {
    let plain = conf("ClusterName=a\nSchedulerType=sched/builtin\nDefMemPerNode=2048");
    writes(&plain, "order = \"fifo\"\nbackfill = \"none\"\n\n[defaults]\nmem = \"2G\"\n");
    let cores = conf("ClusterName=a\nSelectTypeParameters=CR_Core\nDefMemPerNode=2048");
    assert!(!cores.toml.contains("[defaults]"));
    writes(&conf("PartitionName=p Nodes=ALL MaxTime=7-0:00:99"), "time = \"7d1m39s\"");
}

#[test]
fn included_files_are_read_in_place_and_once() {
    let text = "NodeName=DEFAULT CPUs=4\ninclude nodes.conf # ours\n#Include old.conf";
    assert_eq!(includes(text), ["nodes.conf"]);
    let nodes = Input { name: "etc/nodes.conf", text: "NodeName=a\nInclude nodes.conf" };
    let (conf, included) = (Input { name: "slurm.conf", text }, &[nodes]);
    let site = Site { conf, included, gres: None, cgroup: None, dump: None, host: HOST };
    let imported = import(site).unwrap();
    writes(&imported, "[nodes.a]\ncpus = 4\n");
    says(&imported.contradictions, &[("etc/nodes.conf, line 2", "included already")]);
}

#[test]
fn qos_lines_of_later_releases_are_read() {
    let imported = dump("QOS - 'Short':MaxWall=1:30:00:Preempt='normal':Priority=5:GrpSubmit=7");
    writes(&imported, "[qos.short]\npriority = 5\npreempts = [\"normal\"]\n");
    writes(&imported, "limits.per_job = { time = \"1h30m\" }\nlimits.total = { queued = 7 }\n");
}

#[test]
fn a_row_of_the_qos_table_may_look_like_a_users_line() {
    let imported = dump("Name|Priority|MaxJobsPA\nuser-low|3|0");
    writes(&imported, "[qos.user-low]\npriority = 3\n");
    says(&imported.left_out, &[("dump, line 2", "MaxJobsPA=0")]);
}

#[test]
fn a_users_total_never_lifts_the_accounts_limit() {
    let imported = dump("Account - a:MaxJobs=2\nParent - a\nUser - ann:GrpJobs=5");
    assert!(!imported.toml.contains("except"), "{}", imported.toml);
}

#[test]
fn what_rota_cannot_say_of_an_association_is_listed() {
    for (line, words) in [
        ("Account - b:MaxJobs=9", "still holds"),
        ("Account - b:QOS='-normal'", "cannot take away"),
        ("Account - b:GrpTRES=node=2", "no limit on node"),
        ("Account - b:Fairshare=2147483647", "share of its own"),
        ("User - ann:AdminLevel='Operator'", "only admins"),
        ("User - ann:Fairshare=4", "equal shares"),
    ] {
        let imported = dump(&format!("Cluster - lab:MaxJobs=2\n{line}"));
        says(&imported.left_out, &[("dump, line 2", words)]);
    }
}

#[test]
fn a_dump_may_contradict_itself_or_slurm_conf() {
    for (text, words) in [
        ("\nCluster - other", "ClusterName"),
        ("\nParent - nowhere", "no account nowhere"),
        ("Account - a\nAccount - A", "defined already"),
        ("Account - a\nUser - ann:DefaultAccount=a", "not in that account"),
        ("\nAccount - a:GrpTRES=gres/gpu:h100=1", "type `h100`"),
        ("QOS - a:Preempt=b\nQOS - b:Preempt=a", "cycle"),
        ("QOS - a\nUser - ann:QOS=+b", "no QOS b"),
        ("\nsome prose", "neither"),
    ] {
        says(&dump(text).contradictions, &[("dump, line 2", words)]);
    }
}

#[test]
fn accounts_nested_too_deep_are_left_out() {
    let chain: String = (0..33).map(|n| format!("Account - a{n}\nParent - a{n}\n")).collect();
    says(&dump(&chain).left_out, &[("dump, line 65", "at most 32")]);
}

fn seeded() -> ProptestConfig {
    let scale: u32 = std::env::var("ROTA_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    ProptestConfig {
        cases: 300 * scale,
        rng_seed: RngSeed::Fixed(7682),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

const SPLICES: &str = "|0|-1|99999999999|4294967295|1024|=|:|,|\"|'|\\|\\\n|\n| |#|[|]|[1-3]|é|İ|\
    \u{7f}|\0|.|default|root|normal|true|ALL|gpu|vmem|physics|deadline|gpu01|Include |0.0001";

proptest! {
    #![proptest_config(seeded())]

    /// An edit replaces one word or mark of one file.
    #[test]
    fn any_mutation_of_a_site_gives_a_valid_configuration(
        edits in prop::collection::vec(
            (0..3usize, any::<Index>(), select(SPLICES.split('|').collect::<Vec<_>>())),
            1..16,
        ),
    ) {
        let mut files = LAB.map(|text| {
            let in_word = |a: &u8, b: &u8| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric();
            let words = text.as_bytes().chunk_by(in_word);
            words.map(|word| str::from_utf8(word).unwrap()).collect::<Vec<_>>()
        });
        for (file, at, splice) in edits {
            *at.get_mut(&mut files[file]) = splice;
        }
        let [conf, gres, dump] = files.map(|words| words.concat());
        let imported = site(&conf, &gres, &dump);
        for entry in imported.left_out.iter().chain(&imported.contradictions) {
            prop_assert!(entry.split(": ").next().unwrap().contains(", line "), "{entry}");
        }
    }

    #[test]
    fn alike_nodes_share_a_list_that_names_exactly_them(
        names in prop::collection::btree_set("[ab][0189]{0,3}", 2..30),
    ) {
        let lines: String = names.iter().map(|name| format!("NodeName={name}\n")).collect();
        let imported = conf(&lines);
        let list = imported.toml.split("[nodes.\"").nth(1).unwrap().split('"').next().unwrap();
        let mut expanded = expand_hosts(list).unwrap();
        expanded.sort();
        prop_assert_eq!(expanded, Vec::from_iter(names));
    }
}

#[test]
fn gpu_minutes_become_a_budget() {
    let accounts = "Cluster - 'lab'\nParent - 'root'\nAccount - 'optics':GrpTRESMins=cpu=5,gres/gpu=30000\n\
                    Parent - 'optics'\nUser - 'ann':GrpTRESMins=gres/gpu=90";
    let imported = site("ClusterName=lab\nPriorityUsageResetPeriod=WEEKLY", "", accounts);
    writes(&imported, "period = \"week\"");
    writes(&imported, "limits.total = { gpu_hours = 500 }");
    writes(&imported, "limits.except.ann.per_user = { gpu_hours = 1.5 }");
    says(&imported.left_out, &[("dump, line 3", "none for cpu")]);
}
