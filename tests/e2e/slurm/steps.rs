//! `srun`, over several nodes and beside other steps.

use rota_tests::cluster::{Cluster, STUDENT};

use super::*;

fn student(lab: &Lab, line: &str) -> Output {
    Output::of(&mut shell(lab, Some(STUDENT), line))
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn a_script_runs_once_and_its_tasks_on_every_node() {
    let lab = Cluster::with(2, "");
    let tasks = "srun -l -o 'task-%N-%t' sh -c 'echo $SLURM_NODEID $SLURM_LOCALID $SLURM_NTASKS $CUDA_VISIBLE_DEVICES'";
    lab.write("job.sh", format!("#!/bin/sh\n#SBATCH -N2 --ntasks-per-node=2 --gpus-per-task=1\necho \"$SLURM_JOB_NODELIST\" $SLURM_TASKS_PER_NODE\n{tasks}\nsrun -N1 -n1 -w ws2 printenv SLURMD_NODENAME\n"));
    student(&lab, "sbatch -W job.sh").ok();
    assert_eq!(lab.read("slurm-1.out"), "ws[1-2] 2(x2)\nws2\n");
    assert_eq!(
        ["ws1-0", "ws1-1", "ws2-2", "ws2-3"].map(|name| lab.read(&format!("task-{name}"))),
        ["0: 0 0 4 0\n", "1: 0 1 4 1\n", "2: 1 0 4 0\n", "3: 1 1 4 1\n"]
    );
}

#[test]
fn tasks_are_bound_on_each_node_however_they_are_dealt() {
    let lab = Cluster::with(2, "");
    let task = "sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME $SLURM_GTIDS $CUDA_VISIBLE_DEVICES'";
    let output = student(&lab, &format!("srun -N2 -G4 --ntasks-per-gpu=1 -m cyclic {task}")).ok();
    assert_eq!(sorted(&output), ["0 ws1 0,2 0", "1 ws2 1,3 0", "2 ws1 0,2 1", "3 ws2 1,3 1"]);
}

#[test]
fn a_range_of_nodes_grows_with_the_tasks_and_spread_job_takes_the_most() {
    let lab = Cluster::with(2, "");
    for (options, nodes) in [("-n2", "1\n"), ("-n20", "2\n"), ("-n2 --spread-job", "2\n")] {
        let line = format!("salloc -Q -N1-2 {options} printenv SLURM_JOB_NUM_NODES");
        assert_eq!(student(&lab, &line).ok(), nodes, "{options}");
    }
}

#[test]
fn alone_it_takes_the_nodes_that_its_tasks_need_and_gives_the_worst_status() {
    let lab = Cluster::with(2, "");
    let output = student(
        &lab,
        "echo in | srun -n4 --gpus-per-task=1 sh -c 'echo $(cat) $SLURMD_NODENAME; exit $SLURM_PROCID'",
    );
    assert_eq!(
        (output.code, sorted(&output.out)),
        (3, vec!["in ws1", "in ws1", "in ws2", "in ws2"])
    );
    assert!(
        output.err.contains("srun: error: ws2: task 3: Exited with exit code 3"),
        "{}",
        output.err
    );
    assert_eq!(lab.show(1)["exit_code"], 3);
    assert_eq!(student(&lab, "srun -x ws1 --exclusive --mem=0 printenv SLURMD_NODENAME SLURM_CPUS_ON_NODE SLURM_MEM_PER_NODE CUDA_VISIBLE_DEVICES").ok(), "ws2\n16\n131072\n0,1\n");
    assert_eq!(
        student(&lab, "srun -n2 --gpus-per-task=1 --gpu-bind=none printenv CUDA_VISIBLE_DEVICES")
            .ok(),
        "0,1\n0,1\n"
    );
}

#[test]
fn steps_in_the_background_get_cards_of_their_own_and_wait_for_them() {
    let lab = Lab::workstation();
    lab.write("step.sh", format!("mkdir card-$CUDA_VISIBLE_DEVICES || exit; {}; rmdir card-$CUDA_VISIBLE_DEVICES; echo done", lab.gate("gate")));
    sh(&lab, "sbatch -n3 -G2 --vram 24G --wrap 'for step in 1 2 3; do srun -Q -n1 -G1 sh step.sh & done; wait'").ok();
    until("two steps run", || lab.path("card-2").exists() && lab.path("card-3").exists());
    sh(&lab, "srun --jobid 1 -n1 -G1 --immediate true").fails(1, "Requested nodes are busy");
    assert_eq!(
        sh(&lab, "srun --jobid 1 -n1 --overlap printenv CUDA_VISIBLE_DEVICES").ok(),
        "2,3\n"
    );
    lab.open("gate");
    lab.ok("wait 1");
    assert_eq!(lab.read("slurm-1.out"), "done\n".repeat(3));
}

#[test]
fn a_step_on_another_node_outlasts_the_server_and_gets_its_signals() {
    let mut lab = Cluster::with(2, "");
    lab.write("task.sh", format!("trap 'touch $SLURMD_NODENAME.told' USR1; echo before; echo > $SLURMD_NODENAME.up; {}; echo after; exit 7", lab.gate("gate")));
    student(&lab, "sbatch -N2 --wrap 'srun sh task.sh 2>/dev/null'").ok();
    until("both have spoken", || lab.read("slurm-1.out") == "before\n".repeat(2));
    lab.kill_server();
    lab.start();
    lab.await_node("ws2", "up");
    student(&lab, "scancel -s USR1 1").ok();
    until("both are told", || lab.path("ws1.told").exists() && lab.path("ws2.told").exists());
    lab.open("gate");
    assert_eq!(lab.await_state(1, "failed")["exit_code"], 7);
    assert_eq!(sorted(&lab.read("slurm-1.out")), ["after", "after", "before", "before"]);
}

#[test]
fn a_killed_srun_leaves_nothing_held_here_or_elsewhere() {
    let lab = Cluster::with(2, "");
    for (job, node) in [(1, "ws1"), (2, "ws2")] {
        let gate = format!("gate-{node}");
        let mut srun = shell(
            &lab,
            Some(STUDENT),
            &format!("exec srun -w {node} -G1 sh -c '{}'", lab.gate(&gate)),
        )
        .spawn()
        .unwrap();
        let task = lab.at_gate(&gate);
        srun.kill().and_then(|()| srun.wait()).unwrap();
        lab.await_state(job, "failed");
        assert!(!is_alive(task));
    }
}

#[test]
fn an_srun_of_its_own_loses_no_line_when_the_server_is_killed() {
    let mut lab = Cluster::with(2, "");
    lab.write("gate", "");
    lab.write("count.sh", "n=0; while [ -e gate ]; do echo $((n += 1)); done; echo $n > last");
    let mut srun = shell(&lab, Some(STUDENT), "srun -w ws2 sh count.sh > lines").spawn().unwrap();
    for _ in 0..2 {
        let before = lab.read("lines").len();
        until("more has come", || lab.read("lines").len() > before + 20_000);
        lab.kill_server();
        lab.start();
    }
    lab.open("gate");
    assert!(srun.wait().unwrap().success());
    assert!(
        lab.read("lines")
            .lines()
            .map(|line| line.parse::<u32>().unwrap())
            .eq(1..=lab.await_line("last").parse().unwrap())
    );
    assert_eq!(lab.show(1)["state"], "completed");
}

#[test]
fn a_signal_for_the_whole_job_reaches_a_task_once() {
    let lab = Lab::workstation();
    lab.write(
        "task.sh",
        format!("trap 'echo told' USR1; trap 'echo last; exit' USR2; {}", lab.gate("gate")),
    );
    sh(&lab, "sbatch --wrap 'trap : USR1; srun sh task.sh 2>/dev/null & wait; wait'").ok();
    lab.at_gate("gate");
    sh(&lab, "scancel -f -s USR1 1").ok();
    lab.await_line("slurm-1.out");
    sh(&lab, "scancel -s USR2 1").ok();
    lab.ok("wait 1");
    assert_eq!(lab.read("slurm-1.out"), "told\nlast\n");
}
