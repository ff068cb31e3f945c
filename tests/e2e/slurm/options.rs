//! The options and variables of Slurm's commands that a lab with one node cannot show, and their lists.

use super::*;

#[test]
fn every_option_and_variable_of_slurms_manuals_is_known() {
    let lab = Lab::idle("");
    let mut unknown = Vec::new();
    let mut count = 0;
    for section in include_str!("../../slurm/names.txt").split("=== ").skip(1) {
        let (command, names) = section.split_once('\n').unwrap();
        let help = sh(&lab, &format!("{command} --help")).ok();
        let known: Vec<&str> = help.split([' ', '\n', '|', '=']).collect();
        for name in names.split_whitespace() {
            count += 1;
            if !known.contains(&name) {
                unknown.push(format!("{command} {name}"));
            }
        }
    }
    assert!(count > 700 && unknown.is_empty(), "of {count} names, these are unknown: {unknown:?}");
}

#[test]
fn later_releases_options_are_honoured_and_spoil_no_abbreviation() {
    let lab = Lab::workstation();
    let task = "sh -c 'echo $SLURM_CPUS_PER_TASK $CUDA_VISIBLE_DEVICES'";
    let options =
        "-n2 --vram 24G --tres-per-task=cpu=2,gres/gpu=1 --tres-bind=gres/gpu:map_gpu:1,0";
    assert_eq!(sh(&lab, &format!("srun -l {options} {task} | sort")).ok(), "0: 2 3\n1: 2 2\n");
    sh(&lab, "sbatch --res=course --wrap true").fails(1, "there is no booking `course`");
}

#[test]
fn a_login_shell_gives_what_the_job_does_not_export() {
    let lab = Lab::workstation();
    lab.write(
        "own/.profile",
        "echo welcome\nexport ONE=profile TWO=profile PATH=/opt/tools:$PATH\n",
    );
    let job = "--get-user-env=L --export=ONE --wrap 'echo $ONE $TWO ${PATH%%:*}; srun echo step'";
    sh(&lab, &format!("HOME=$PWD/own SHELL=/bin/sh ONE=own TWO=own sbatch -W {job}")).ok();
    assert_eq!(lab.read("slurm-1.out"), "own profile /opt/tools\nstep\n");
}

#[test]
fn a_step_has_the_umask_and_the_variables_of_its_srun() {
    let lab = Lab::workstation();
    let script = "umask 027; SLURM_MINE=changed srun sh -c \"umask; printenv SLURM_MINE\"";
    sh(&lab, &format!("SLURM_MINE=first sbatch -W --wrap '{script}'")).ok();
    assert_eq!(lab.read("slurm-1.out"), "0027\nchanged\n");
}

#[test]
fn another_cluster_is_the_forwarding_partition_of_its_name() {
    let lab =
        Lab::with("partitions.main.default = true\npartitions.hpc.forward = { via = ['false'] }");
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -M hpc\ntrue\n");
    assert_eq!(sh(&lab, "sbatch -H --parsable job.sh").ok(), "1;hpc\n");
    sh(&lab, "sbatch -H --wrap true; $ROTA submit --hold job.sh").ok();
    assert_eq!(sh(&lab, "squeue -h -M hpc -o '%i %P' -S i").ok(), "1 hpc\n3 hpc\n");
    sh(&lab, "sbatch -p main job.sh").fails(1, "leave out --partition");
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -M main\ntrue\n");
    lab.run("submit job.sh").fails(1, "No cluster 'main'");
}

#[test]
fn another_cluster_confines_a_command_and_chooses_no_job_by_itself() {
    let lab =
        Lab::with("partitions.main.default = true\npartitions.hpc.forward = { via = ['false'] }");
    sh(&lab, "sbatch -H -M hpc --wrap true; sbatch -H --wrap true").ok();
    sh(&lab, "SLURM_CLUSTERS=hpc scancel").fails(1, "No job identification provided");
    assert_eq!(
        sh(&lab, "scancel -M hpc -p main; scancel -M hpc 2; squeue -h -M hpc -p main").ok(),
        ""
    );
    sh(&lab, "scontrol -M hpc update NodeName=ws1 State=DRAIN Reason=x")
        .fails(1, "on that cluster");
    assert_eq!(lab.list("queue").len(), 2);
}

#[test]
fn the_default_for_each_card_counts_for_an_implied_card_and_follows_an_update() {
    let lab = Lab::with(&format!("defaults.cpus_per_gpu = 2\n{WORKSTATION}"));
    let size = |job: u64| {
        let request = &lab.show(job)["request"];
        json!([request["cpus"], request["mem_mib"]])
    };
    sh(&lab, "sbatch -H --gres=shard:4 --mem-per-cpu=1G --wrap true; sbatch -H -G 1 --wrap true")
        .ok();
    lab.ok("update 2 --gpus 2");
    assert_eq!([size(1), size(2)], [json!([2, 2048]), json!([4, null])]);
}

#[test]
fn scancel_asks_before_it_kills_a_step() {
    let lab = Lab::workstation();
    lab.write("step.sh", lab.gate("gate"));
    sh(&lab, "sbatch --wrap 'srun sh step.sh'").ok();
    lab.at_gate("gate");
    assert!(sh(&lab, "echo n | scancel -i 1.0").ok().contains("[y/n]?"));
    lab.open("gate");
    lab.await_state(1, "completed");
}
