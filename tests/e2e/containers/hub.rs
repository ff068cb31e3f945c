//! JupyterHub's batchspawner, on Slurm's commands.

use std::fs::File;

use rota_tests::cards::Bystander;
use rota_tests::*;

use crate::slurm::sh;

#[test]
fn slurms_commands_meet_a_restart_as_batchspawner_expects() {
    let mut lab = Lab::workstation();
    sh(&lab, "sbatch --wrap 'sleep 600'; sbatch --export=JUPYTERHUB_API_URL --wrap 'sleep 600'")
        .ok();
    lab.await_state(2, "running");
    assert_eq!(sh(&lab, "squeue -h -j 1 -o '%T %B'").ok(), "RUNNING ws1\n");
    let host = sh(&lab, "squeue -h -j 2 -o %B").ok();
    assert!(std::net::ToSocketAddrs::to_socket_addrs(&(host.trim(), 0)).is_ok(), "{host}");

    lab.kill_server();
    let said = sh(&lab, "squeue -h -j 2 -o '%T %B'");
    assert!(said.err.starts_with("slurm_load_jobs error: Unable to contact slurm controller"));
    said.fails(1, "no server is running");
    let mut cancel = lab.command_of(lab.path("bin/scancel"), "2").spawn().unwrap();
    let mut submit = lab.command_of(lab.path("bin/sbatch"), "-Q --wrap true").spawn().unwrap();
    lab.start();
    assert!(cancel.wait().unwrap().success() && submit.wait().unwrap().success());
    lab.await_state(2, "cancelled");
    lab.await_state(3, "completed");
}

#[test]
#[ignore = "it needs JupyterHub, batchspawner and JupyterLab"]
fn jupyterhub_starts_a_notebook_keeps_it_through_a_restart_and_stops_it() {
    let mut lab = Lab::workstation();
    let user = sh(&lab, "id -un").ok().trim().to_owned();
    let hub = format!("http://{}:8081", cluster::own_loopback());
    let path = format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap());
    let mut command = lab.command_of("jupyterhub", "--config");
    command.arg(checkout().join("tests/fixtures/jupyterhub_config.py"));
    command.env("HUB", &hub).env("PATH", path).stderr(File::create(lab.path("hub.log")).unwrap());
    let _hub = Bystander(command.spawn().unwrap());
    let ask = |lab: &Lab, method: &str, address: &str| -> Value {
        let token = "-H 'Authorization: token token-of-the-test'";
        let answer = sh(lab, &format!("curl -s --noproxy '*' -X {method} {token} {address}")).out;
        serde_json::from_str(&answer).unwrap_or_default()
    };
    let account = format!("{hub}/hub/api/users/{user}");
    let is_ready = |lab: &Lab| ask(lab, "GET", &account)["servers"][""]["ready"] == true;
    until("the hub answers", || ask(&lab, "GET", &account)["name"] == *user);
    ask(&lab, "POST", &format!("{account}/server"));
    until("the notebook is ready", || is_ready(&lab));
    assert_eq!(lab.column("state").iter().filter(|state| *state == "busy").count(), 1);

    lab.kill_server();
    until("the hub has polled twice", || {
        lab.read("hub.log").matches("Unable to contact").count() > 1
    });
    lab.start();
    assert!(is_ready(&lab));
    let routes = ask(&lab, "GET", &format!("{hub}/hub/api/proxy"));
    let target = routes[format!("/user/{user}/")]["target"].as_str().unwrap();
    assert!(ask(&lab, "GET", &format!("{target}/user/{user}/api"))["version"].is_string());
    ask(&lab, "DELETE", &format!("{account}/server"));
    lab.await_state(1, "cancelled");
}
