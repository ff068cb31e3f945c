//! A submitted script behaves as it does when it is run by hand.

use super::*;

/// Submits a script in `sub`, edits it before it starts, and returns the job's output.
fn output_despite_an_edit(lab: &Lab, script: &str) -> String {
    let files = || std::fs::read_dir(lab.path("sub")).unwrap().count();
    let before = files();
    let job = lab.submit(&format!("--hold {script}"));
    lab.write(script, lab.read(script).replace("submitted", "edited"));
    lab.ok(&format!("release {job}"));
    lab.run(&format!("wait {job}"));
    assert_eq!(files(), before, "a file is left beside the script");
    lab.ok(&format!("logs {job}"))
}

#[test]
fn a_python_script_imports_and_finds_what_is_beside_it() {
    let lab = Lab::workstation();
    lab.write("sub/model.py", "NAME = 'model'\n");
    lab.write("sub/data", "data");
    lab.write(
        "sub/train.py",
        "#!/usr/bin/env python3\nimport pathlib, sys\nsys.dont_write_bytecode = True\nimport model\n\
         print('submitted', model.NAME, (pathlib.Path(__file__).parent / 'data').read_text())\n",
    );
    assert_eq!(output_despite_an_edit(&lab, "sub/train.py"), "submitted model data\n");
}

#[test]
fn a_shell_script_finds_what_is_beside_it() {
    let lab = Lab::workstation();
    lab.write("sub/data", "data");
    lab.write("sub/job.sh", "#!/bin/sh\necho submitted $(cat \"$(dirname \"$0\")/data\")\n");
    assert_eq!(output_despite_an_edit(&lab, "sub/job.sh"), "submitted data\n");
}

#[test]
fn a_script_that_names_no_interpreter_runs_under_bash() {
    let lab = Lab::workstation();
    lab.write("venv/bin/activate", "PYTHON=ours\n");
    lab.write("job.sh", "source venv/bin/activate\necho $PYTHON ${BASH_VERSION:+bash}\n");
    lab.ok(&format!("wait {}", lab.submit("job.sh")));
    assert_eq!(lab.ok("logs 1"), "ours bash\n");
    lab.write("job.sh", format!("{}echo \"$@\"\n", lab.read("job.sh")));
    lab.install("job.sh", "program");
    assert_eq!(lab.ok("run -- ./program a b"), "ours bash\na b\n");
}

#[test]
fn a_script_that_submits_itself_keeps_its_name_and_its_neighbours() {
    let lab = Lab::workstation();
    lab.write("sub/data", "data");
    let again = "[ $ROTA_JOB_ID = 15 ] || $ROTA submit \"$0\"";
    lab.write("sub/job.sh", format!("cat \"$(dirname \"$0\")/data\"\n{again}\n"));
    lab.submit("sub/job.sh");
    (1..=15).for_each(|job| drop(lab.ok(&format!("wait {job}"))));
    assert_eq!((&*lab.ok("logs 15"), &lab.show(15)["name"]), ("data", &lab.show(1)["name"]));
}

#[test]
fn requeue_says_when_the_script_has_changed_since() {
    let lab = Lab::workstation();
    lab.write("job.sh", "echo submitted\n");
    lab.ok(&format!("wait {}", lab.submit("job.sh")));
    for (text, has_changed) in [("echo submitted\n", false), ("echo edited\n", true)] {
        lab.write("job.sh", text);
        let requeue = lab.run("requeue 1");
        let outcome = (requeue.code, requeue.err.contains("changed"));
        assert_eq!(outcome, (0, has_changed), "{}", requeue.err);
        lab.ok("wait 1");
    }
    assert!(!lab.ok("logs 1").contains("edited"));
}

#[track_caller]
fn assert_logs_has_both_files(lab: &Lab, options: &str) {
    let files = "-o project/out -e project/err";
    sh(lab, &format!("sbatch {options} {files} --wrap 'echo result; echo trouble >&2'")).ok();
    lab.ok("wait 1");
    for line in ["logs 1", "logs -f 1"] {
        let logs = lab.ok(line);
        let counts = ["result", "trouble"].map(|word| logs.matches(word).count());
        assert_eq!(counts, [1, 1], "`{line}` gave: {logs}");
    }
}

#[test]
fn logs_prints_the_error_file_too() {
    assert_logs_has_both_files(&Lab::workstation(), "");
}

#[test]
fn logs_fetches_the_error_file_from_another_node() {
    let Some(mut lab) = with_unshared_project("") else { return };
    lab.join("ws2", "");
    assert_logs_has_both_files(&lab, "-w ws2");
    assert!(!lab.path("project/err").exists());
}

#[test]
fn a_submitted_sbatch_script_gets_the_variables_that_it_needs() {
    let lab = Lab::workstation();
    lab.write("scratch.sh", "#SBATCH -c 2\necho scratch/${SLURM_JOB_ID}/$SLURM_CPUS_PER_TASK\n");
    lab.ok(&format!("wait {}", lab.submit("scratch.sh")));
    assert_eq!(lab.read("rota-1.out"), "scratch/1/2\n");
    lab.write("sweep.sh", "#SBATCH --array=4-5\necho ${SLURM_ARRAY_TASK_ID:-0}\n");
    lab.ok(&format!("wait {}", lab.submit("sweep.sh")));
    assert_eq!([lab.read("rota-2_4.out"), lab.read("rota-2_5.out")], ["4\n", "5\n"]);
}
