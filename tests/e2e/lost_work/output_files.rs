//! A default output name never empties a file that the job did not make.

use rota_tests::*;

use crate::slurm::sh;

#[test]
fn a_job_writes_beside_a_file_that_has_its_default_name() {
    for (submit, stem) in [
        ("$ROTA submit --hold -- echo ours", "rota-1"),
        ("sbatch -H --wrap 'echo ours'", "slurm-1"),
    ] {
        let lab = Lab::workstation();
        let (taken, beside) = (format!("{stem}.out"), format!("{stem}-2.out"));
        sh(&lab, submit).ok();
        lab.write(&taken, "theirs\n");
        lab.ok("release 1");
        lab.ok("wait 1");
        assert_eq!([lab.read(&taken), lab.read(&beside)], ["theirs\n", "ours\n"]);
        assert_eq!(lab.show(1)["output"], json!(lab.path(&beside)));
        assert_eq!(lab.ok("logs 1"), "ours\n");

        lab.ok(&format!("wait {}", lab.submit(&format!("--output {taken} -- echo named"))));
        assert_eq!(lab.read(&taken), "named\n");
    }
}

#[test]
fn servers_that_share_a_folder_each_keep_to_their_own_file() {
    let mut labs = [(); 3].map(|()| Lab::workstation());
    let folder = labs[0].path("");
    for (lab, word) in labs.iter().zip(["a", "b", "c"]) {
        Output::of(lab.command(&format!("submit -- echo {word}")).current_dir(&folder)).ok();
        lab.ok("wait 1");
    }
    labs[1].kill_server();
    labs[1].start();
    labs[1].ok("requeue 1");
    labs[1].ok("wait 1");
    assert_eq!(
        labs.each_ref().map(|lab| lab.ok("logs 1")),
        ["a\n", "b\nrota: run 2 of job 1 begins: requeued after run 1 completed\nb\n", "c\n"]
    );
    assert_eq!(
        labs[0].read("rota-1-2.out"),
        "b\nrota: run 2 of job 1 begins: requeued after run 1 completed\nb\n"
    );
}
