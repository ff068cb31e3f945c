//! The audit log has one row for one change to the rules.

use rota_tests::*;

use crate::slurm::sh;

/// The action and the text of the one row that the command adds.
#[track_caller]
fn row_of(lab: &Lab, line: &str) -> String {
    let before = lab.list("audit").len();
    sh(lab, line).ok();
    let rows = lab.list("audit").split_off(before);
    assert_eq!(rows.len(), 1, "{rows:#?}");
    format!("{}: {}", rows[0]["action"].as_str().unwrap(), rows[0]["what"].as_str().unwrap())
}

#[test]
fn each_command_that_edits_the_rules_writes_one_row_about_what_it_changed() {
    let lab = Lab::workstation();
    for (line, row) in [
        (
            "scontrol create PartitionName=short Nodes=ALL MaxTime=60 PriorityTier=2",
            r#"partition: add partition short: `[partitions.short] limits.per_job.time = "1h", tier = 2`"#,
        ),
        (
            "scontrol create PartitionName=long Nodes=ws1 Default=YES",
            r#"partition: add partition long: `[partitions.long] default = true, nodes = ["ws1"]`"#,
        ),
        (
            "scontrol update PartitionName=short PriorityTier=3 MaxTime=60",
            "partition: partition short: was `[partitions.short] tier = 2`, is `[partitions.short] tier = 3`",
        ),
        (
            "sacctmgr -i add qos fast set Priority=5 GrpTRES=gres/gpu=1",
            "qos: add qos fast: `[qos.fast] limits.total.gpus = 1, priority = 5`",
        ),
        (
            "sacctmgr -i add account a,b Fairshare=2",
            "account: add account a: `[accounts.a] shares = 2`; add account b: `[accounts.b] shares = 2`",
        ),
        (
            "$ROTA account limit a total.gpu_hours=500",
            "account: account a: was not set, is `[accounts.a] limits.total.gpu_hours = 500`",
        ),
        ("$ROTA account remove b", "account: remove account b: was `[accounts.b] shares = 2`"),
    ] {
        assert_eq!(row_of(&lab, line), row);
    }
    row_of(&lab, "sacctmgr -i add user ann,bo account=a");
    assert_eq!(lab.list("audit --last 1")[0]["users"], json!(["ann", "bo"]));

    let count = lab.list("audit").len();
    lab.ok("account shares a 2");
    assert_eq!(lab.list("audit").len(), count);
}

#[test]
fn a_reload_names_the_table_that_changed_and_none_that_only_moved() {
    let owner = |account: &str, card: u32| {
        format!("[[owners]]\naccount = '{account}'\nnode = 'ws1'\ngpus = [{card}]\n")
    };
    let rules = |owners: [String; 2]| {
        format!("{WORKSTATION}\n[accounts.a]\n[accounts.b]\n{}", owners.concat())
    };
    let lab = Lab::with(&rules([owner("a", 0), owner("b", 1)]));
    lab.write("home/rota.toml", rules([owner("b", 2), owner("a", 0)]));
    assert_eq!(
        row_of(&lab, "$ROTA config reload"),
        "reload: rota.toml: owner b on ws1: was `[[owners]] gpus = [1]`, is `[[owners]] gpus = [2]`"
    );
}
