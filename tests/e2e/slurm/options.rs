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
