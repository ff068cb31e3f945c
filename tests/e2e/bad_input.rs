use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rota_tests::*;

#[test]
fn each_mistake_is_named_and_changes_nothing() {
    let lab = Lab::workstation();
    lab.write("plain.txt", "");
    lab.write("huge.sh", "#".repeat(5 << 20));
    let held = lab.submit("--hold -- true");
    let before = lab.json("queue");
    for (line, code, saying) in [
        ("submit --vram lots -- true", 2, "not a size"),
        ("submit --time 1x -- true", 2, "not a duration"),
        ("submit --array 0-1000000 -- true", 2, "at most 1000000 tasks"),
        ("submit --dependency afterok: -- true", 2, "lacks a job id"),
        ("submit –-gpus 1 -- true", 1, "a command goes after `--`"),
        ("submit --gpus 5 -- true", 1, "the most is 4, on ws1"),
        ("submit --gpu-type h100 -- true", 1, "a100, rtx4090 and t4"),
        ("submit --cpus 17 -- true", 1, "the most is 16"),
        ("submit --mem 1T -- true", 1, "the most is 64G"),
        ("submit --constraint nvme -- true", 1, "no node meets `nvme`"),
        ("submit --gres licence:1 -- true", 1, "no node has a resource `licence`"),
        ("submit --gpus 0 --vram 8G -- true", 1, "need a GPU"),
        ("submit --account optics -- true", 1, "no account `optics`"),
        ("submit --partition gpu -- true", 1, "no partition `gpu`"),
        ("submit --nodes 2 -- true", 1, "needs 2 nodes"),
        ("submit --dependency afterok:99 -- true", 1, "job 99, which does not exist"),
        ("submit -- no-such-program", 1, "`no-such-program` not found"),
        ("submit -- ./plain.txt", 1, "chmod +x"),
        ("submit missing.sh", 1, "missing.sh"),
        ("submit plain.txt", 1, "is empty"),
        ("submit huge.sh", 1, "at most 4M"),
        ("submit --chdir nowhere -- true", 1, "no folder"),
        ("submit --output plain.txt/log -- true", 1, "--output"),
        ("run --array 0-3 -- true", 2, "rota submit --array"),
        ("cancel 1 99", 1, "no job 99"),
        ("cancel", 2, "required"),
        ("show 1_2", 1, "no job 1_2"),
        ("show 18446744073709551615", 1, "no job"),
        ("signal USR1 1", 1, "has not started"),
        ("update 1", 1, "nothing to change"),
        ("update 1 --dependency afterok:1", 1, "wait for itself"),
    ] {
        lab.run(line).fails(code, saying);
    }
    let variables = (0..12).map(|n| (format!("BIG{n}"), "x".repeat(100_000)));
    Output::of(lab.command("submit -- true").envs(variables)).fails(1, "at most 1M");
    assert_eq!(lab.json("queue"), before);
    assert_eq!(lab.submit("-- true"), held + 1);
}

#[test]
fn what_has_gone_by_the_start_fails_the_job_with_the_cause() {
    let lab = Lab::workstation();
    lab.write("sub/.keep", "");
    let job = lab.submit("--hold --chdir sub -- true");
    std::fs::remove_dir_all(lab.path("sub")).unwrap();
    lab.ok(&format!("release {job}"));
    lab.run(&format!("wait {job}")).fails(1, "cannot enter the job's folder");
    assert!(!lab.path("sub").exists());
    lab.run(&format!("run --dependency afterany:{job} -- ./not-\x1bbuilt"))
        .fails(127, "not-?built");
}

#[test]
fn garbled_and_oversized_frames_are_refused_while_others_are_served() {
    let lab = Lab::workstation();
    let connect = || UnixStream::connect(lab.path("home/rota.sock")).unwrap();
    let _silent = connect();
    for (bytes, saying) in [
        (&b"\xff\xff\xff\x7f"[..], "is too large"),
        (b"\x05\0\0\0rota\x01\x02\0\0\0\x63\x63", "garbled"),
        (b"\x05\0\0\0rota\x63\x01\0\0\0\x01", "rota stop"),
    ] {
        let (mut client, mut answer) = (connect(), Vec::new());
        client.write_all(bytes).unwrap();
        client.read_to_end(&mut answer).unwrap();
        assert!(String::from_utf8_lossy(&answer).contains(saying), "{saying}");
    }
    lab.ok("run -- true");
}

#[test]
fn a_job_cannot_wait_for_a_singleton_that_waits_for_it() {
    let lab = Lab::workstation();
    let first = lab.submit("--hold --name s -- true");
    let second = lab.submit("--name s --dependency singleton -- true");
    lab.run(&format!("update {first} --dependency afterok:{second}")).fails(1, "wait for itself");
    let array = lab.submit("--hold --array 0-5 --dependency singleton -- true");
    lab.run(&format!("update {array}_1 --dependency after:{array}_2")).fails(1, "wait for itself");
    lab.ok(&format!("update {array}_2 --dependency after:{array}_1"));
}
