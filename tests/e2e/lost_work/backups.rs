//! A backup is imported after the server that made it has gone on working.

use rota_tests::cluster::Cluster;
use rota_tests::*;

/// Loses the server's database, and starts it again from `backup`. Returns what `import` said.
fn restore(lab: &mut Lab) -> String {
    lab.kill_server();
    std::fs::remove_dir_all(lab.path("home/state/db")).unwrap();
    let import = lab.run("import backup");
    assert_eq!(import.code, 0, "{}", import.err);
    lab.start();
    import.err
}

/// An empty lab on which `old`'s backup has been imported, and what `import` said.
fn restore_elsewhere(old: &Lab) -> (Lab, String) {
    let new = Lab::idle("");
    new.write("backup", old.read("backup"));
    let import = new.run("import backup");
    assert_eq!(import.code, 0, "{}", import.err);
    (new, import.err)
}

#[test]
fn no_id_is_given_twice() {
    let old = Lab::workstation();
    old.ok("run -- true");
    old.ok("export backup");
    old.submit("--hold --array 0-499 -- true");
    let last = old.submit("--hold -- true");
    let (new, said) = restore_elsewhere(&old);
    let next = new.started().submit("--hold -- true");
    assert!(next > last, "{next} had been given, as had all up to {last}");
    assert!(said.contains(&next.to_string()), "{said}");
}

#[test]
fn a_job_that_may_have_run_since_comes_back_held_for_its_user_to_release() {
    let Some(mut lab) = Lab::shared(WORKSTATION) else { return };
    lab.gated("--gpus 4", "gate");
    let job = lab.submit_as("ann", "--gpus 1 :: echo ran >> runs");
    lab.ok("export backup");
    lab.open("gate");
    lab.ok(&format!("wait {job}"));
    let said = restore(&mut lab);
    lab.ok("run --gpus 4 -- true");
    let back = lab.show(job);
    assert!(back["state"] == "pending" && !back["held_by"].is_null(), "{back}");
    assert!(said.contains("held"), "{said}");
    assert_eq!(lab.read("ann/runs"), "ran\n");
    lab.run_as("ann", &format!("release {job}")).ok();
    lab.ok(&format!("wait {job}"));
}

#[test]
fn a_job_that_waited_in_the_backup_and_runs_now_is_adopted() {
    for node in ["ws2", "ws1"] {
        let mut lab = Cluster::with(2, "");
        let place = format!("--nodelist {node} --gpus 2");
        lab.gated(&place, "first");
        let job = lab.submit(&format!("{place} :: echo >> starts; {}; exit 7", lab.gate("gate")));
        lab.ok("export backup");
        lab.open("first");
        let process = lab.at_gate("gate");
        restore(&mut lab);
        lab.ok(&format!("run --nodelist {node} -- true"));
        assert!(is_alive(process), "the job on {node} was stopped");
        assert_eq!(lab.show(job)["state"], "running", "on {node}");
        lab.open("gate");
        assert_eq!(lab.run(&format!("wait {job}")).code, 7);
        assert_eq!(lab.read("starts"), "\n");
    }
}

#[test]
fn a_job_that_the_backup_lacks_keeps_its_card_until_it_has_finished() {
    for node in ["ws2", "ws1"] {
        let mut lab = Cluster::with(2, "");
        lab.ok("export backup");
        let on_node = |line: &str| format!("--nodelist {node} {line}");
        let script = format!("echo $ROTA_GPUS > card; {}; touch finished", lab.gate("gate"));
        // Its id is one that no job below could be given again.
        lab.submit("--hold --array 0-9 -- true");
        lab.submit(&on_node(&format!("--gpus 1 :: {script}")));
        let process = lab.at_gate("gate");
        restore(&mut lab);
        let other = lab.ok(&format!("run {}", on_node("--gpus 1 -- printenv ROTA_GPUS")));
        assert!(is_alive(process), "the job on {node} was stopped");
        assert_ne!(other, lab.read("card"), "on {node}");
        let both = lab.submit(&on_node("--gpus 2 -- test -e finished"));
        assert_eq!(lab.show(both)["state"], "pending", "on {node}");
        lab.open("gate");
        lab.ok(&format!("wait {both}"));
    }
}

#[test]
fn the_policys_files_come_back() {
    let script = "local rules = require('rules')\n\
                  function slurm_job_submit() slurm.log_user(rules.answer) return slurm.ERROR end\n\
                  function slurm_job_modify() return slurm.SUCCESS end\n";
    let files = [("home/p.lua", script), ("home/rules.lua", "return { answer = 'not today' }\n")];
    let old = Lab::idle(&format!("{WORKSTATION}[policy]\nscript = 'p.lua'\ntime = '20s'"));
    files.iter().for_each(|(name, text)| old.write(name, text));
    let old = old.started();
    old.ok("export backup");
    let (new, _) = restore_elsewhere(&old);
    files.iter().for_each(|(name, text)| assert_eq!(new.read(name), *text, "{name}"));
    let new = new.started();
    new.ok("config reload");
    new.run("submit -- true").fails(1, "not today");
}
