//! What torchrun finds in a job's environment. tests/lightning.py runs the real one.

use std::collections::BTreeMap;

use rota_tests::cluster::Cluster;
use rota_tests::*;

/// The variables that `env` has printed, apart from those that no launcher reads.
fn settings(printed: &str) -> BTreeMap<&str, &str> {
    let starts = ["PET_", "MASTER_", "NODE_RANK", "NNODES", "RANK", "LOCAL_", "WORLD_", "TORCHEL"];
    let all = printed.lines().filter_map(|line| line.split_once('='));
    all.filter(|(name, _)| starts.iter().any(|start| name.starts_with(start))).collect()
}

#[track_caller]
fn is_alone_with(printed: &str, processes: &str) {
    let mut found = settings(printed);
    let port = found.remove("PET_MASTER_PORT").unwrap();
    assert!(printed.contains(&format!("ROTA_MASTER_PORT={port}\n")), "{printed}");
    assert_eq!(found, [("PET_NNODES", "1"), ("PET_NPROC_PER_NODE", processes)].into());
}

#[test]
fn a_job_on_one_node_gets_a_process_for_each_card_and_a_free_port() {
    let lab = Lab::workstation();
    is_alone_with(&lab.ok("run -- env"), "1");
    is_alone_with(&lab.ok("run --gpus 2 -- env"), "2");
}

#[test]
fn the_submitters_own_settings_win() {
    let lab = Lab::workstation();
    let own = [("PET_NPROC_PER_NODE", "5"), ("PET_MASTER_PORT", "1234"), ("PET_NNODES", "1")];
    let printed = Output::of(lab.command("run --gpus 2 -- env").envs(own)).ok();
    assert_eq!(settings(&printed), own.into());
    for inner in ["PET_NPROC_PER_NODE=5 $ROTA run", "$ROTA run --export ALL,PET_NPROC_PER_NODE"] {
        let printed = lab.ok(&format!("run --gpus 1 :: {inner} --gpus 2 -- env"));
        assert_ne!(settings(&printed)["PET_NPROC_PER_NODE"], "2", "{inner}");
    }
}

#[test]
fn a_job_inherits_nothing_from_the_job_or_the_worker_that_submits_it() {
    let lab = Lab::workstation();
    is_alone_with(&lab.ok("run --gpus 1 :: $ROTA run --gpus 3 -- env"), "3");
    let worker = "RANK=1 LOCAL_RANK=1 WORLD_SIZE=2 MASTER_PORT=1 TORCHELASTIC_RUN_ID=none";
    is_alone_with(&lab.ok(&format!("run --gpus 2 :: {worker} $ROTA run -- env")), "1");
}

#[test]
fn a_job_inherits_nothing_from_a_job_on_two_nodes() {
    let lab = Cluster::with(2, "");
    let inner = "[ $NODE_RANK$PET_NNODES = 12 ] || $ROTA run --nodelist ws1 -- env > printed";
    lab.ok(&format!("run --nodes 2 :: {inner}"));
    is_alone_with(&lab.read("printed"), "1");
}

#[test]
fn a_script_for_slurm_gets_none_of_it() {
    let lab = Lab::workstation();
    lab.ok("slurm link bin");
    lab.write("job.sh", "#!/bin/sh\n#SBATCH --gpus 2\nenv > printed-$1\n");
    lab.ok("run :: $ROTA submit job.sh 2 && bin/sbatch job.sh 3 && $ROTA wait 2 3");
    for job in [2, 3] {
        let printed = lab.read(&format!("printed-{job}"));
        assert!(printed.contains("ROTA_JOB_ID") && settings(&printed).is_empty(), "{printed}");
    }
}
