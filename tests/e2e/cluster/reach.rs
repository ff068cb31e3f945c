use std::io::Write;
use std::process::Stdio;

use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::*;

#[test]
fn commands_at_one_node_reach_a_job_on_another() {
    let lab = Cluster::with(3, "");
    lab.let_speak_for_everyone("ws3");
    for target in ["ws1", "ws2", "ws3"] {
        let mut run = lab.user_on(
            "ws3",
            &format!("run --constraint {target} :: cat; echo $ROTA_NODE >&2; exit 4"),
        );
        let mut run = run
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let input: Vec<u8> = (0..3_000_000u32).map(|nth| (nth % 251) as u8).collect();
        let (mut feed, sent) = (run.stdin.take().unwrap(), input.clone());
        std::thread::spawn(move || feed.write_all(&sent));
        let ended = run.wait_with_output().unwrap();
        assert_eq!(
            (ended.status.code(), String::from_utf8_lossy(&ended.stderr).lines().last()),
            (Some(4), Some(target))
        );
        assert!(ended.stdout == input);
    }
    assert!(lab.run_on("ws3", "run --constraint ws2 --pty -- tty").ok().contains("/dev/pts/"));
    let job = lab
        .run_on(
            "ws3",
            &format!(
                "submit --constraint ws2 --gpus 1 :: echo one; {}; echo two",
                lab.gate("gate")
            ),
        )
        .ok();
    let mut follower = lab
        .user_on("ws3", &format!("logs -f {job}"))
        .stdout(std::fs::File::create(lab.path("seen")).unwrap())
        .spawn()
        .unwrap();
    assert_eq!(lab.await_line("seen"), "one");
    assert_eq!(lab.run_on("ws3", &format!("exec {job} :: echo $ROTA_NODE $CUDA_VISIBLE_DEVICES; $ROTA show $ROTA_JOB_ID > /dev/null")).ok(), "ws2 0\n");
    lab.open("gate");
    assert!(follower.wait().unwrap().success());
    assert_eq!(lab.read("seen"), "one\ntwo\n");
}

#[test]
fn a_node_says_so_when_it_cannot_reach_the_server() {
    let mut lab = Cluster::with(2, "");
    lab.kill_server();
    lab.run_on("ws2", "submit -- true").fails(1, "cannot reach the server at");
    lab.kill_node("ws2");
    lab.run_on("ws2", "queue").fails(1, "start it with `rota node`");
    Output::of(&mut lab.command_on("ws2", "serve")).fails(1, "belongs to a node");
}

#[test]
fn a_job_waits_for_a_folder_that_no_node_has_yet() {
    let lab = Cluster::with(2, "");
    let job = lab.submit("--chdir later --array 0-2 -- true");
    let why = || lab.json(&format!("why {job}"));
    until("both nodes have declined", || why()["reason"] == "node_unavailable");
    assert!(why()["text"].as_str().unwrap().contains("ws2 is passed over"), "{}", why());
    std::fs::create_dir(lab.path("later")).unwrap();
    lab.ok(&format!("wait {job}"));
    assert!(lab.list("history").iter().all(|task| task["runs"].as_array().unwrap().len() == 1));
}

#[test]
fn without_a_shared_disk_the_script_travels_and_a_node_that_lacks_something_is_passed_over() {
    if !has_root() {
        return;
    }
    let mut lab = Cluster::idle(3, &format!("{}:7682", own_loopback()), "");
    lab.write("project/data/script.sh", "echo on $ROTA_NODE");
    lab.write("passwd", "root:x:0:0::/:/bin/sh\nann:x:61501:61501::/:/bin/sh\n");
    let apart = |setup: &str| {
        ["unshare", "--mount", "sh", "-c", &format!("{setup} && exec \"$@\""), "sh"]
            .map(String::from)
            .into()
    };
    lab.prefixes.insert("ws2".into(), apart("mount -t tmpfs none project"));
    lab.prefixes.insert(
        "ws3".into(),
        apart("mount -t tmpfs none project/data && mount --bind passwd /etc/passwd"),
    );
    lab.start();
    ["ws2", "ws3"].into_iter().for_each(|node| lab.join(node, ""));
    lab.let_speak_for_everyone("ws3");
    let anywhere = "--any-folder --constraint ws2|ws3 --chdir project/data";
    let job = lab.submit(&format!("{anywhere} project/data/script.sh"));
    lab.ok(&format!("wait {job}"));
    assert_eq!(
        (lab.ok(&format!("logs {job}")), lab.read("project/data/rota-1.out")),
        ("on ws3\n".into(), String::new())
    );
    let both = lab.submit(&format!("--nodes 2 {anywhere} :: touch ../../started"));
    let hers = lab.run_on("ws3", "submit --constraint ws1|ws2 -- true").ok();
    for (job, saying) in
        [(both.to_string(), "cannot enter the job's folder"), (hers, "it has no user ann")]
    {
        until("it is passed over", || {
            lab.json(&format!("why {job}"))["text"].as_str().unwrap().contains(saying)
        });
    }
    assert!(!lab.path("started").exists());
}
