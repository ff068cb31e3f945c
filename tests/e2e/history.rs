//! Old jobs, which have left the main database.

use rota_tests::*;

/// So sparse that they fill several volumes.
fn with_history() -> (Lab, Vec<u64>) {
    let (mut lab, ids) =
        (Lab::idle(WORKSTATION), (0..1200).map(|nth| 1 + nth * 50).collect::<Vec<_>>());
    lab.import_history(&ids);
    lab.start();
    assert!(volumes(&lab) > 3);
    (lab, ids)
}

fn volumes(lab: &Lab) -> usize {
    std::fs::read_dir(lab.path("home/state/db/history")).unwrap().count()
}

fn ended(lab: &Lab) -> Vec<u64> {
    lab.list("history").iter().map(|job| job["id"].as_u64().unwrap()).collect()
}

#[test]
fn old_jobs_are_listed_awaited_requeued_replayed_and_exported() {
    let (mut lab, mut ids) = with_history();
    assert_eq!(ended(&lab), ids);
    ids.push(lab.submit("--dependency afterok:51 -- true"));
    lab.ok(&format!("wait {}", ids[1200]));

    lab.ok("requeue 15001");
    lab.ok("wait 15001");
    assert_eq!(lab.read("ran"), "15001 3\n");
    let blocker = lab.gated("--gpus 4", "gate");
    lab.ok("requeue 101");
    lab.kill_server();
    lab.start();
    ids.retain(|&id| id != 101);
    assert_eq!(ended(&lab), ids);

    lab.write(
        "new.lua",
        "function slurm_job_submit() return 0 end function slurm_job_modify() return 0 end",
    );
    assert_eq!(lab.json("policy replay new.lua")["submissions"], 1202);
    let mut other = Lab::idle(WORKSTATION);
    other.write("backup", lab.ok("export"));
    other.ok("import backup");
    other.start();
    assert_eq!(other.show(15001), lab.show(15001));
    assert_eq!(
        ended(&other).into_iter().filter(|id| ![101, blocker].contains(id)).collect::<Vec<_>>(),
        ids
    );
}

#[test]
fn an_array_moves_in_parts_and_retention_empties_the_volumes() {
    let (mut lab, _) = with_history();
    let array = lab.submit("--hold --array 0-1599 :: echo $ROTA_JOB_ID >> ran");
    let tasks: Vec<String> = (0..800).map(|nth| format!("{array}_{}", 2 * nth)).collect();
    lab.ok(&format!("cancel {}", tasks.join(" ")));
    until("the array has begun a volume", || {
        lab.path(&format!("home/state/db/history/{}", array / 8192)).exists()
    });
    lab.kill_server();
    lab.start();
    assert_eq!(ended(&lab).len(), 2000);
    assert_eq!(lab.show(&tasks[0])["state"], "cancelled");
    lab.ok(&format!("release {array}_1"));
    lab.ok(&format!("wait {array}_1"));
    assert_eq!(lab.read("ran"), format!("{}\n", array + 2));

    lab.write("home/rota.toml", format!("{WORKSTATION}\n[retention]\nhistory = \"0s\""));
    lab.ok("config reload");
    until("only the array is left", || volumes(&lab) == 1);
    assert_eq!(ended(&lab).len(), 801);
    lab.ok(&format!("cancel {array}"));
    lab.ok("config reload");
    until("nothing is left", || volumes(&lab) == 0);
    assert_eq!(ended(&lab), [0; 0]);
    assert!(!lab.ok("export").contains("{\"blob\""));
}

#[test]
fn a_damaged_volume_is_named_and_can_be_done_without() {
    let (mut lab, ids) = with_history();
    lab.kill_server();
    lab.write("home/state/db/history/0/db", "");
    lab.start();
    for line in ["history --all", "show 2", "cancel 2", "submit -d afterok:2 -- true"] {
        lab.run(line).fails(1, "history/0; if it is damaged");
    }
    std::fs::rename(lab.path("home/state/db/history/0"), lab.path("aside")).unwrap();
    assert_eq!(ended(&lab), ids[164..]);
}

#[test]
fn a_removed_users_jobs_are_erased_in_the_volumes_too_and_nobody_elses() {
    let (lab, ids) = with_history();
    let mut backup = String::new();
    for line in lab.ok("export").lines() {
        let mut line: Value = serde_json::from_str(line).unwrap();
        if line["job"]["id"].as_u64().is_some_and(|id| id != 15001) {
            line["job"]["spec"]["user"] = json!("leaver");
        }
        backup += &format!("{line}\n");
    }
    let mut other = Lab::idle(WORKSTATION);
    other.write("backup", backup);
    other.ok("import backup");
    other.start();
    let environments = |lab: &Lab| lab.ok("export").matches(r#"{"Environment":[["#).count();
    assert!(volumes(&other) > 3 && environments(&other) == 12);
    other.ok("user remove leaver --yes");
    other.kill_server();
    other.start();
    assert_eq!((environments(&other), ended(&other)), (1, ids));
    other.run("requeue 51").fails(1, "erased");
    other.ok("requeue 15001");
    other.ok("wait 15001");
    assert_eq!(lab.read("ran"), "15001 3\n");
}
