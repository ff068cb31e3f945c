//! Partitions that are for some users, and sites that `rota config import-slurm` has brought over.

use super::*;

#[test]
fn sacctmgr_and_scontrol_give_one_user_a_preempting_partition() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    sh(
        &lab,
        "set -e; scontrol create PartitionName=special PriorityTier=10 PreemptMode=OFF
         scontrol update PartitionName=default PreemptMode=REQUEUE
         sacctmgr -i add account lab
         sacctmgr -i add user ann account=lab partition=default,special
         sacctmgr -i add user bo account=lab partition=default",
    )
    .ok();
    let refusal = "not open to bo, whose --partition in account lab can only be default";
    sh_as(&lab, "bo", "sbatch -p special --wrap true").fails(1, refusal);
    let victim = lab.submit_as("bo", "--exclusive -- sleep 1000");
    lab.await_state(victim, "running");
    let urgent = lab.submit_as("ann", "-p special --exclusive -- sleep 1000");
    lab.await_state(urgent, "running");
    assert_eq!(lab.show(victim)["state"], "pending");

    sh(&lab, "sacctmgr -i add user bo account=lab partition=specal").fails(1, "`special`");
    sh(&lab, "sacctmgr -i delete user ann partition=special").ok();
    sh_as(&lab, "ann", "sbatch -p special --wrap true").fails(1, "not open to ann");
}

#[test]
fn an_imported_localhost_is_the_servers_node_and_runs_jobs_together_as_slurm_did() {
    let lab = Lab::idle("");
    lab.write(
        "slurm.conf",
        "SlurmctldHost=localhost\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n\
         NodeName=localhost CPUs=2 RealMemory=20\nPartitionName=debug Nodes=localhost Default=YES",
    );
    let imported = lab.run("config import-slurm slurm.conf");
    assert!(imported.err.contains("Works differently:"), "{}", imported.err);
    lab.write("home/rota.toml", imported.ok());
    // Without --name, the server's node has the host's name.
    let mut server = cards::Bystander(lab.command("serve").spawn().unwrap());
    until("the server answers", || lab.run("nodes").code == 0);
    // Each names all the memory, and waits for the other.
    lab.write("meet.sh", "touch $1; until [ -e $2 ]; do sleep 0.1; done");
    let jobs = ["a b", "b a"].map(|names| lab.submit(&format!("--mem 20M -- sh meet.sh {names}")));
    for job in jobs {
        lab.await_state(job, "completed");
    }
    assert_eq!(lab.list("nodes").len(), 1);
    lab.ok("stop");
    server.0.wait().unwrap();
}

#[test]
fn a_job_without_cards_gets_no_memory_limit_from_mem_per_gpu() {
    let lab = Lab::with(&format!("{WORKSTATION}[defaults]\nmem_per_gpu = '1G'\ncpus_per_gpu = 2"));
    let asks = |job: u64| sh(&lab, &format!("squeue -h -j {job} -o '%C %m'")).ok();
    let job = lab.submit("--hold -- true");
    assert_eq!(lab.show(job)["request"]["mem_mib"], serde_json::Value::Null);
    lab.ok(&format!("update {job} --gpus 2"));
    assert_eq!(lab.show(job)["request"]["mem_mib"], 2048);
    assert!(asks(job).starts_with("4 "), "{}", asks(job));
}

#[test]
fn only_an_admin_gives_partitions_and_hears_when_one_opens_again() {
    let rules = "partitions = { main.default = true, own = {} }
        accounts.lab = { users = ['cora'], coordinators = ['cora'] }";
    let Some(lab) = Lab::shared(&format!("{rules}\n{WORKSTATION}")) else { return };
    let add = "sacctmgr -i add user ann account=lab partition=own";
    sh_as(&lab, "cora", add).fails(1, "admin");
    sh(&lab, add).ok();
    let deleted = sh(&lab, "sacctmgr -i delete user ann partition=own");
    assert!(deleted.err.contains("open to users in no account"), "{}", deleted.err);
    // Nobody has put root into an account.
    sh(&lab, "sacctmgr -i modify user root set MaxJobs=5").ok();
    assert_eq!(sh(&lab, "sacctmgr -nP show assoc user=root format=maxjobs").ok(), "5\n");
}
