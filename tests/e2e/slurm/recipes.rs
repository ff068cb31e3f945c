//! What Slurm's admins type, as they type it.

use super::*;

const TWO_CARDS: &str = "scheduler.grace = '1s'\nnodes.ws1 = { simulated = true, features = 'gpu_64gb', gpus = [{ type = 'a', vram = '64G', count = 2 }] }\n";

fn sleeper(lab: &Lab, user: &str, options: &str) -> u64 {
    sh_as(lab, user, &format!("sbatch --parsable {options} --wrap 'sleep 600'"))
        .ok()
        .trim()
        .parse()
        .unwrap()
}

fn queue(lab: &Lab) -> String {
    sh(lab, "squeue -h -S i -o '%i %P %t %r' | paste -sd,").ok().trim().into()
}

/// Adds to the file, as an admin would after `sacctmgr` has.
fn configure(lab: &Lab, more: &str) {
    lab.write("home/rota.toml", lab.read("home/rota.toml") + more);
    sh(lab, "scontrol reconfigure").ok();
}

#[test]
fn a_special_partition_with_a_qos_of_one_gpu_preempts_once() {
    let Some(lab) = Lab::shared(TWO_CARDS) else { return };
    sh(&lab, "sacctmgr -i add account optics && sacctmgr -i add user ann account=optics && sacctmgr -i add qos special set GrpTRES=gres/gpu=1 Preempt=normal").ok();
    sh(&lab, "scontrol create PartitionName=regular Nodes=ALL Default=YES && scontrol create PartitionName=special AllowAccounts=optics && scontrol update PartitionName=special QOS=special MaxTime=1-0").ok();
    (0..2).for_each(|_| assert!(sleeper(&lab, "gus", "--gres=gpu:1") > 0));
    let first = sleeper(&lab, "ann", "-p special,regular -t 1:00:00 --gres=gpu:1");
    lab.await_state(first, "running");
    sleeper(&lab, "ann", "-p special,regular -t 1:00:00 --gres=gpu:1");
    let rows = queue(&lab);
    assert!(
        rows.contains("3 special R None")
            && rows.contains("4 special,regular PD")
            && rows.matches("regular R").count() == 1,
        "{rows}"
    );
    assert!(
        (lab.read("gus/slurm-1.out") + &lab.read("gus/slurm-2.out")).contains("DUE TO PREEMPTION")
    );
    sh_as(&lab, "gus", "sbatch -p special --wrap true")
        .fails(1, "Invalid account or account/partition combination");
}

#[test]
fn one_gpu_for_each_user_holds_on_a_partitions_qos_an_account_and_root() {
    for (setting, code) in [
        ("qos capped", "QOSMaxGRESPerUser"),
        ("account lab", "AssocMaxGRESPerUser"),
        ("account root", "AssocMaxGRESPerUser"),
    ] {
        let Some(lab) = Lab::shared(TWO_CARDS) else { return };
        sh(&lab, "sacctmgr -i add account lab && sacctmgr -i add user ann,bo account=lab && sacctmgr -i add qos capped").ok();
        configure(&lab, "\n[partitions.a]\nqos = 'capped'\n[partitions.b]\nqos = 'capped'\n");
        sh(&lab, &format!("sacctmgr -i modify {setting} set MaxTRESPerUser=gres/gpu=1")).ok();
        [("ann", "-p a -G1"), ("ann", "-p b -G1"), ("bo", "-p a -G1")]
            .iter()
            .for_each(|(user, options)| assert!(sleeper(&lab, user, options) > 0));
        assert_eq!(queue(&lab), format!("1 a R None,2 b PD {code},3 a R None"));
        sh_as(&lab, "ann", "sbatch -p a -G2 --wrap true").fails(1, code);
    }
}

#[test]
fn a_qos_over_the_partitions_lifts_its_cap_for_the_user_who_is_granted_it() {
    let Some(lab) = Lab::shared(&format!(
        "{TWO_CARDS}partitions.a.qos = 'capped'\nqos.capped.limits.per_user.gpus = 1\naccounts.lab.users = ['ann', 'bo']\n"
    )) else {
        return;
    };
    sh(&lab, "sacctmgr -i add qos deadline Flags=OverPartQOS MaxTRESPerUser=gres/gpu=2 && sacctmgr -i modify user ann set qos+=deadline").ok();
    sh_as(&lab, "ann", "srun -q deadline -G2 --constraint='gpu_40gb|gpu_64gb' true").ok();
    sh_as(&lab, "bo", "sbatch -q deadline --wrap true").fails(1, "Invalid qos specification");
    sh_as(&lab, "bo", "sbatch -C gpu_40gb --wrap true").fails(1, "Invalid feature specification");
    let before = lab.read("home/rota.toml");
    sh(&lab, "sacctmgr -i modify qos deadline set priority=3 MaxTRES=gres/gpu:none=1")
        .fails(1, "nothing is changed");
    sh_as(&lab, "ann", "sacctmgr -i modify qos capped set MaxTRESPerUser=gres/gpu=2")
        .fails(1, "you may not");
    assert_eq!(lab.read("home/rota.toml"), before);
}

#[test]
fn a_coordinator_holds_and_moves_jobs_of_their_own_account_alone() {
    let Some(lab) = Lab::shared(TWO_CARDS) else { return };
    sh(&lab, "sacctmgr -i add account optics && sacctmgr -i add user ann,bo account=optics && sacctmgr -i add coordinator account=optics names=cora").ok();
    let [blocker, anns, bos] = [("gus", "-G2"), ("ann", "-G2 --array=0-999"), ("bo", "-G2")]
        .map(|(user, options)| sleeper(&lab, user, options));
    let reason = || sh(&lab, &format!("squeue -hj {bos} -o %r")).ok();
    sh_as(&lab, "cora", &format!("scontrol hold {bos}")).ok();
    assert_eq!(reason(), "JobHeldAdmin\n");
    sh_as(&lab, "bo", &format!("scontrol release {bos}")).fails(1, "Access/permission denied");
    sh_as(&lab, "cora", &format!("scontrol uhold {bos}")).ok();
    assert_eq!(reason(), "JobHeldUser\n");
    sh_as(&lab, "bo", &format!("scontrol release {bos}")).ok();
    sh_as(&lab, "cora", &format!("scancel {blocker}")).fails(210, "Access/permission denied");
    sh_as(&lab, "cora", &format!("scontrol top {bos}")).ok();
    sh_as(&lab, "gus", &format!("scancel {blocker}")).ok();
    lab.await_state(bos, "running");
    assert_eq!(lab.show(anns)["tasks"], json!({ "pending": 1000 }));
}
