//! Steps and their figures in `sacct`, `sstat`, `seff` and `--json`.

use rota_tests::cluster::{Cluster, STUDENT};
use serde_json::{Value, json};

use super::*;

/// Spends 0.3 s of CPU time, going by the kernel's own count.
const BURN: &str = "until [ $(cut -d' ' -f14 /proc/$$/stat) -ge 30 ]; do i=0; while [ $i -lt 9000 ]; do i=$((i+1)); done; done";
/// Holds at least 32M in a variable.
const HOARD: &str = "big=$(head -c 33554432 /dev/zero | tr '\\0' x)";

fn student(lab: &Lab, line: &str) -> Output {
    Output::of(&mut shell(lab, Some(STUDENT), line))
}

fn json_of(output: Output) -> Value {
    serde_json::from_str(&output.ok()).unwrap()
}

fn cpu_ms(row: &Value) -> u64 {
    let total = &row["time"]["total"];
    total["seconds"].as_u64().unwrap() * 1000 + total["microseconds"].as_u64().unwrap() / 1000
}

fn kib(text: &str) -> u64 {
    text.trim().strip_suffix('K').unwrap().parse().unwrap()
}

#[test]
fn each_step_has_its_own_cpu_time_and_memory_and_the_job_has_their_sum() {
    let lab = Lab::workstation();
    lab.write("burn.sh", BURN);
    lab.write("hoard.sh", format!("[ $SLURM_PROCID = 0 ] || {HOARD}"));
    let script = "srun sh burn.sh; srun sh hoard.sh; srun -n1 true; sh burn.sh";
    sh(&lab, &format!("sbatch -W -n2 --mem=1G --wrap '{script}'")).ok();
    let job = &json_of(sh(&lab, "sacct -j 1 --json"))["jobs"][0];
    let times: Vec<u64> = job["steps"].as_array().unwrap().iter().map(cpu_ms).collect();
    let [batch, burn, _, idle] = times[..] else { panic!("{job}") };
    assert!(batch >= 300 && burn >= 600 && idle < 300, "{times:?}");
    assert!(cpu_ms(job).abs_diff(times.iter().sum()) < 50, "{job}");
    assert!(kib(&sh(&lab, "sacct -nP -j 1.1 -o MaxRSS").ok()) > 32 << 10);
    assert_eq!(sh(&lab, "sacct -nP -j 1.1 -o MaxRSSTask,MaxRSSNode").ok(), "1|ws1\n");

    let report = sh(&lab, "seff 1").ok();
    let figure = |label: &str| -> f64 {
        let rest = report.split_once(label).unwrap().1;
        rest.split(['%', ' ']).next().unwrap().parse().unwrap()
    };
    assert!(report.contains("State: COMPLETED (exit code 0)\nNodes: 1\nCores per node: 2\n"));
    assert!((0.01..=100.0).contains(&figure("CPU Efficiency: ")), "{report}");
    let share = figure("Memory Utilized: ") / 1024.0 * 100.0;
    assert!(share > 3.0 && (figure("Memory Efficiency: ") - share).abs() < 0.02, "{report}");
    assert!(report.ends_with("% of 1.00 GB (1.00 GB/node)\n"), "{report}");
    sh(&lab, "seff 2").fails(2, "Job not found.");
}

#[test]
fn a_job_of_rotas_own_has_cpu_time_too_and_sstat_shows_it_while_it_runs() {
    let lab = Lab::workstation();
    lab.write("work.sh", format!("{BURN}; {HOARD}; {}", lab.gate("gate")));
    lab.submit(":: sh work.sh");
    let pid = lab.at_gate("gate");
    let line = sh(&lab, "sstat -nP -j 1 -o JobID,MaxRSS,Pids").ok();
    let [id, memory, pids] = line.trim().split('|').collect::<Vec<_>>()[..] else { panic!() };
    assert!(id == "1.batch" && kib(memory) > 32 << 10, "{line}");
    assert!(pids.split(',').any(|one| one == pid.to_string()), "{line}");
    assert!(sh(&lab, "seff 1").ok().contains("these are its figures so far"));
    lab.open("gate");
    lab.ok("wait 1");
    assert!(cpu_ms(&json_of(sh(&lab, "sacct -Xj 1 --json"))["jobs"][0]) >= 300);
}

#[test]
fn steps_on_other_nodes_outlast_restarts_and_can_be_measured_and_cancelled() {
    let mut lab = Cluster::with(2, "");
    lab.write("burn.sh", format!("[ $SLURMD_NODENAME = ws1 ] || {{ {BURN}; exit 5; }}"));
    lab.write("wait.sh", "echo > $SLURMD_NODENAME.up; sleep 600 & wait");
    let script = "srun sh burn.sh; srun sh wait.sh; srun -N1 -n1 -w ws2 true";
    student(&lab, &format!("sbatch -N2 --wrap '{script}'")).ok();
    until("step 1 runs", || lab.path("ws1.up").exists() && lab.path("ws2.up").exists());
    lab.kill_server();
    lab.start();
    lab.await_node("ws2", "up");
    until("the server knows the steps again", || {
        student(&lab, "squeue -hs -o '%i %N %A'").ok() == "1.1 ws[1-2] 2\n1.batch ws1 1\n"
    });
    assert_eq!(student(&lab, "sstat -nP -j 1 -o JobID,Nodelist").ok(), "1.1|ws[1-2]\n");
    student(&lab, "scancel 1.1").ok();
    lab.await_state(1, "completed");
    lab.kill_server();
    lab.start();
    let uid = student(&lab, "id -u").ok();
    assert_eq!(
        student(&lab, "sacct -nP -j 1 -o JobID,NodeList,State,ExitCode").ok(),
        format!(
            "1|ws[1-2]|COMPLETED|0:0\n1.batch|ws1|COMPLETED|0:0\n1.0|ws[1-2]|FAILED|5:0\n\
             1.1|ws[1-2]|CANCELLED by {}|0:9\n1.2|ws2|COMPLETED|0:0\n",
            uid.trim()
        )
    );
    let first = &json_of(student(&lab, "sacct -j 1.0 --json"))["jobs"][0]["steps"][0];
    assert!(cpu_ms(first) >= 300, "{first}");
    assert_eq!(first["tres"]["requested"]["max"][0]["node"], "ws2");
}

#[test]
fn steps_that_end_while_the_server_is_away_are_recorded() {
    let mut lab = Lab::workstation();
    lab.write("step.sh", format!("{}; exit 4", lab.gate("gate")));
    sh(&lab, "sbatch --wrap 'srun sh step.sh; echo > done'").ok();
    lab.at_gate("gate");
    lab.kill_server();
    lab.open("gate");
    lab.await_line("done");
    lab.start();
    lab.await_state(1, "completed");
    assert_eq!(sh(&lab, "sacct -nP -j 1.0 -o State,ExitCode").ok(), "FAILED|4:0\n");
}

#[test]
fn each_run_of_a_requeued_job_has_its_own_steps() {
    let lab = Lab::workstation();
    let script = "srun -J run${SLURM_RESTART_COUNT:-0} true; [ $SLURM_RESTART_COUNT ] || { scontrol requeue 1; sleep 600; }";
    sh(&lab, &format!("sbatch -W -J job --wrap '{script}'")).ok();
    let names = |options| sh(&lab, &format!("sacct -nP -j 1 -o JobName {options} | xargs")).ok();
    assert_eq!(names(""), "job batch run1\n");
    assert_eq!(names("-D"), "job batch run0 job batch run1\n");
    assert_eq!(names("-D -s REQUEUED"), "job batch run0\n");
}

#[test]
fn of_very_many_steps_sacct_lists_the_failed_and_the_latest_and_says_so() {
    let lab = Lab::workstation();
    let script = "srun false; seq 519 | xargs -P4 -I{} srun --overlap true";
    sh(&lab, &format!("sbatch -W --wrap '{script}'")).ok();
    let output = sh(&lab, "sacct -nP -j 1 -o JobID,State");
    assert!(output.err.contains("20 steps of job 1 are not listed"), "{}", output.err);
    let lines: Vec<&str> = output.out.lines().collect();
    assert_eq!((lines.len(), lines[2], lines[501]), (502, "1.0|FAILED", "1.519|COMPLETED"));
}

#[test]
fn another_user_sees_steps_but_no_command_or_path_and_cannot_reach_them() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    sh_as(&lab, "ann", "mkdir secret; cd secret; printf '#!/bin/sh\\nsrun sh -c \"sleep 600\" secret' >job; sbatch -o secret.log job secret").ok();
    until("the step runs", || sh_as(&lab, "bo", "squeue -hs 1.0 -o %j").ok() == "sh\n");
    for line in ["sacct -aP -o ALL", "sacct -a --json", "squeue --json", "squeue -o %all"] {
        assert!(sh_as(&lab, "ann", line).ok().contains("secret"), "{line}");
        let seen = sh_as(&lab, "bo", line).ok();
        assert!(seen.contains("ann") && !seen.contains("secret"), "{line}: {seen}");
    }
    assert_eq!(sh_as(&lab, "bo", "sacct -n").ok(), "");
    sh(&lab, "sbatch -H --wrap true").ok();
    assert_eq!(sh(&lab, "squeue -h --notme -o %u").ok(), "ann\n");
    sh_as(&lab, "bo", "sacct -B -j 1").fails(1, "ann");
    sh_as(&lab, "bo", "sstat -n -j 1").fails(1, "Access/permission denied");
    sh_as(&lab, "bo", "scancel 1.0").fails(210, "Access/permission denied");
    sh(&lab, "scancel 1.0").ok();
    lab.await_state(1, "failed");
    assert_eq!(sh_as(&lab, "ann", "sacct -nP -j 1.0 -o State").ok(), "CANCELLED by 0\n");
}

#[test]
fn json_has_only_the_jobs_and_nodes_that_the_options_choose() {
    let lab = Cluster::with(2, "");
    student(&lab, "sbatch -H -J one --wrap true; sbatch -H -J two --wrap true").ok();
    lab.ok("drain ws2 --reason fan");
    let jobs = json_of(student(&lab, "squeue --json -n two"));
    assert_eq!(
        (jobs["jobs"].as_array().unwrap().len(), &jobs["jobs"][0]["job_id"]),
        (1, &json!(2))
    );
    assert_eq!(json_of(student(&lab, "squeue --json -t R"))["jobs"], json!([]));
    let nodes = json_of(student(&lab, "sinfo --json -n ws2"));
    let [node] = &nodes["nodes"].as_array().unwrap()[..] else { panic!("{nodes}") };
    assert_eq!((&node["state_flags"], &node["reason"]), (&json!(["DRAIN"]), &json!("fan")));
    student(&lab, "squeue --json=v0.0.42").fails(1, "the only one is v0.0.38");
}

/// The lists are those of Slurm 22.05 and of 26.05 together.
#[test]
fn every_field_and_option_of_slurms_reports_is_known() {
    let lab = Lab::workstation();
    sh(&lab, &format!("sbatch --wrap 'srun sh -c \"{}\"'", lab.gate("gate"))).ok();
    lab.at_gate("gate");
    let lists = std::fs::read_to_string(checkout().join("tests/slurm/reports.txt")).unwrap();
    for list in lists.split("\n$ ").skip(1) {
        let (command, names) = list.split_once('\n').unwrap();
        let names: Vec<&str> = names.split_whitespace().collect();
        if command.ends_with("--help") {
            // An option that needs a value takes the first `--help` for it.
            for name in names {
                sh(&lab, &format!("{} --{name} --help --help", &command[..command.len() - 7])).ok();
            }
        } else if command.ends_with("-O") {
            sh(&lab, &format!("{command} {}", names.join(","))).ok();
        } else {
            let output = sh(&lab, &format!("{command} {}", names.join(","))).ok();
            assert_eq!(output.lines().next(), Some(&*names.join("|")), "{command}");
            assert!(output.lines().count() > 1, "{command}");
        }
    }
}
