//! Batch scripts, and what Slurm has no way to ask for.

use super::*;

#[test]
fn field_case_19_every_way_in_gives_the_same_groups_cgroup_and_cards() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    let report = r#"echo $(id -G) $(sed -n 's|^0::\(.*\)/.*|\1|p' /proc/self/cgroup) $(grep -c "/$SLURM_JOB_ID\.0-" /proc/self/cgroup) $CUDA_VISIBLE_DEVICES $ROTA_GPU_UUIDS"#;
    lab.write("report", format!("#!/bin/sh\n{report}\n"));
    let ways = [
        "sbatch -QW -o out --gres=gpu:1 ../report; cat out",
        "srun --gres=gpu:1 sh ../report",
        "srun --gres=gpu:1 --pty sh ../report",
        "salloc --gres=gpu:1 sh ../report",
    ];
    let seen = ways.map(|line| sh_as(&lab, "ann", line).ok().trim().to_owned());
    assert!(seen.iter().all(|one| *one == seen[0]), "{seen:?}");
    assert!(
        seen[0].contains(&people::RENDER_GID.to_string()) && seen[0].contains(" 1 GPU-"),
        "{}",
        seen[0]
    );
}

#[test]
fn field_case_36_variables_are_unset_unless_asked_for_and_a_warning_leads_to_a_requeue() {
    let lab = Lab::workstation();
    let unasked = "echo ${SLURM_NTASKS-no} ${SLURM_CPUS_PER_TASK-no} ${SLURM_GPUS-no} ${SLURM_RESTART_COUNT-no} ${SLURM_ARRAY_TASK_ID-no} ${MASTER_ADDR-no}";
    let script = format!(
        "#!/bin/bash\n#SBATCH -t 15 --signal=USR2@900\n{unasked}\nscontrol show hostnames\n[ -n \"$SLURM_RESTART_COUNT\" ] || srun sh -c 'trap \"scontrol requeue $SLURM_JOB_ID\" USR2; while :; do sleep 0.1 & wait; done'\n"
    );
    lab.write("job.sh", script);
    sh(&lab, "SLURM_NTASKS=9 SLURM_ARRAY_TASK_ID=9 sbatch -W job.sh").ok();
    let output = lab.read("slurm-1.out");
    assert!(
        output.starts_with("no no no no no no\nws1\n")
            && output.contains("DUE TO JOB REQUEUE")
            && output.ends_with("no no no 1 no no\nws1\n"),
        "{output}"
    );
    assert!(
        sh(&lab, "scontrol show job 1")
            .ok()
            .contains(&format!("   StdOut={}\n", lab.path("slurm-1.out").display()))
    );
}

#[test]
fn every_spelling_of_gpu_memory_asks_for_real_memory_and_shards_share() {
    let lab = Lab::workstation();
    for (options, card) in [
        ("--gres=gpu:1,VRAM:24G", 2),
        ("--gpus=1 --gres=gpumem:20g", 2),
        ("--gres=gpumemory:40G", 0),
        ("--gres=gpu:1,vmem:32510", 0),
        ("--gres=VRAM:8", 1),
        ("--vram 30G", 0),
    ] {
        assert_eq!(
            sh(&lab, &format!("srun {options} printenv CUDA_VISIBLE_DEVICES")).ok(),
            format!("{card}\n"),
            "{options}"
        );
    }
    let request = &lab
        .show(sh(&lab, "sbatch --parsable -H --gres=shard:6 --wrap true").ok().trim())["request"];
    assert_eq!((&request["share"], &request["vram_mib"]), (&json!(true), &json!(6144)));
    sh(&lab, "sbatch --gres=gpu:a100:1:vmem:32510 --wrap true")
        .fails(1, "a colon where a comma belongs");
}

#[test]
fn rota_submit_reads_directives_below_its_own_options() {
    let lab = Lab::workstation();
    lab.write("job.sh", "#!/bin/sh\r\n#SBATCH -J train -c 2 --mem=1.5G -t 1h --gres=gpu:2,vram:24G --hint=nomultithread --tmp=1G\r\necho ${SLURM_JOB_ID-none} $ROTA_GPUS\r\n");
    let output = lab.run("submit --gpus 1 --time 2h job.sh");
    assert!(
        output.err.lines().count() == 2
            && output.err.contains("only sbatch sets")
            && output.err.contains("--tmp has no effect"),
        "{}",
        output.err
    );
    let job = lab.await_state(1, "completed");
    assert_eq!(
        [&job["name"], &job["time_limit"], &job["request"]["cpus"], &job["request"]["mem_mib"]],
        [&json!("train"), &json!(7200), &json!(2), &json!(1536)]
    );
    assert_eq!(lab.read("rota-1.out"), "none 2\n");
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    let lab = Lab::workstation();
    for (line, saying) in [
        ("sbatch --container-name=x --wrap true", "apptainer"),
        ("sbatch --licenses=r --wrap true", "no node has a resource `r`"),
        ("sbatch --deadline=noon --wrap true", "not supported"),
        ("SBATCH_CONTAINER=x sbatch --wrap true", "--container (from SBATCH_CONTAINER) is not"),
        ("sbatch --tres-per-task=cpu=2,license/x=1 --wrap true", "`cpu` and `gres/gpu` alone"),
        ("srun -n2 --mpi=pmix true", "PMI"),
        ("sbatch --array=0-4000000000 --wrap true", "at most 1000000"),
    ] {
        sh(&lab, line).fails(1, saying);
    }
    assert!(lab.list("history").is_empty() && lab.list("queue").is_empty());
}

#[test]
fn mail_options_reach_the_hook() {
    let lab = Lab::with("notify = { command = 'cat >> events', events = 'idle' }");
    sh(&lab, "sbatch -W --wrap true; sbatch -W --mail-type=START,END --mail-user=ann@example.org --wrap true").ok();
    let event: Value = serde_json::from_str(&lab.await_line("home/events")).unwrap();
    assert_eq!(
        [&event["event"], &event["job"]["id"], &event["mail"]],
        [&json!("end"), &json!(2), &json!("ann@example.org")]
    );
}

#[test]
fn link_leaves_a_real_slurm_alone() {
    let lab = Lab::idle("");
    lab.write("real/srun", "#!/bin/sh\n");
    lab.run("slurm link real").fails(1, "nothing is changed");
    assert!(!lab.path("real/sbatch").exists());
    (0..2).for_each(|_| drop(lab.ok("slurm link new")));
    assert_eq!(std::fs::read_dir(lab.path("new")).unwrap().count(), 24);
}

#[test]
fn link_keeps_ones_own_seff_and_says_so() {
    let lab = Lab::idle("");
    lab.write("own/seff", "#!/bin/sh\n");
    let linked = lab.run("slurm link own");
    assert!(linked.err.contains("own/seff is no link to Rota and stays"), "{}", linked.err);
    linked.ok();
    assert!(lab.path("own/sbatch").is_symlink() && !lab.path("own/seff").is_symlink());
}

#[test]
fn a_command_that_rota_lacks_does_not_reach_the_old_cluster() {
    let lab = Lab::workstation();
    lab.write("old/sreport", "#!/bin/sh\necho the old cluster\n");
    let asked = sh(&lab, "chmod +x old/sreport; PATH=$PATH:$PWD/old sreport cluster utilization");
    asked.fails(1, "has no sreport: `rota usage`");
}

#[test]
fn a_jobs_user_gets_its_script_back_as_it_was_submitted() {
    let lab = Lab::workstation();
    let script = "#!/bin/sh\necho first\n";
    lab.write("job.sh", script);
    lab.ok("submit job.sh");
    lab.await_state(1, "completed");
    lab.write("job.sh", "#!/bin/sh\necho second\n");
    assert_eq!(lab.ok("show --script 1"), script);
    assert_eq!(sh(&lab, "scontrol write batch_script 1 -").ok(), script);
    assert!(sh(&lab, "sacct -B -j 1").ok().contains(script));
    lab.submit("--hold -- true");
    lab.run("show --script 2").fails(1, "job 2 has no script");
}

#[test]
fn nobody_else_gets_a_jobs_script() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    sh_as(&lab, "ann", "sbatch -H --wrap 'echo secret'").ok();
    for line in ["$ROTA show --script 1", "scontrol write batch_script 1 -", "sacct -a -B -j 1"] {
        assert!(sh_as(&lab, "ann", line).ok().contains("secret"), "{line}");
        let other = sh_as(&lab, "bo", line);
        assert!(!other.out.contains("secret") && !other.err.is_empty(), "{line}: {}", other.out);
    }
}

#[test]
fn an_imported_configuration_serves_jobs_for_nodes_that_have_yet_to_join() {
    let lab = Lab::idle("");
    lab.write("etc/slurm.conf", "ClusterName=lab\nEpilog=/x\nInclude /gone/nodes.conf\nPartitionName=gpu Nodes=n1 Default=YES\n");
    lab.write(
        "etc/nodes.conf",
        "NodeName=n1 CPUs=8 RealMemory=64000 Gres=gpu:tesla_v100:3:vmem:32510\n",
    );
    let imported = lab.run("config import-slurm etc/slurm.conf");
    assert!(
        imported.err.contains("Epilog") && imported.err.contains("nodes.conf, line 1"),
        "{}",
        imported.err
    );
    lab.write("home/rota.toml", imported.ok());
    let lab = lab.started();
    assert_eq!(lab.column("vram_mib"), [32510; 3]);
    assert_eq!(lab.show(lab.submit("--vram 30G -- true"))["reason"], "node_unavailable");
}
