//! A desktop's programs, and memory in use that is no process's.

use std::process::Command;

use rota_tests::cards::*;
use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::*;

/// A process that is no job's, whose program has this name.
fn program(lab: &Lab, name: &str) -> Bystander {
    lab.install("/bin/sh", name);
    let mut command = Command::new(lab.path(name));
    Bystander(
        command.args(["-c", "read line"]).stdin(std::process::Stdio::piped()).spawn().unwrap(),
    )
}

fn computing(processes: &[(&Bystander, u32)]) -> String {
    processes.iter().fold(ONE_CARD.into(), |text, (process, mib)| {
        format!("{text}process GPU-0 C {} {mib}\n", process.0.id())
    })
}

#[test]
fn small_and_ignored_programs_block_nothing_and_outlive_an_intruder() {
    let rules =
        "cards.kill_outside_after = '1s'\ncards.ignore = ['blender', 'a-name-of-over-15-bytes']";
    let lab = Lab::on(ONE_CARD, rules);
    let [office, blender, long, intruder] =
        ["soffice.bin", "blender", "a-name-of-over-15-bytes", "blender2"]
            .map(|name| program(&lab, name));
    let welcome = [(&office, 20), (&blender, 4000), (&long, 1000)];
    lab.write("cards", computing(&[&welcome[..], &[(&intruder, 300)]].concat()));
    until("the intruder has been ended", || !is_alive(intruder.0.id()));
    lab.write("cards", computing(&welcome));
    lab.ok("run --gpus 1 -- true");
    assert!(welcome.iter().all(|(process, _)| is_alive(process.0.id())));
    lab.ok("run --share --vram 19556M -- true");
    lab.run("run --immediate --share --vram 19557M -- true").fails(1, "");
}

#[test]
fn a_reload_changes_what_is_ignored() {
    let lab = Lab::on(ONE_CARD, "");
    let blender = program(&lab, "blender");
    lab.write("cards", computing(&[(&blender, 4000)]));
    for (rules, state) in [("", "outside"), ("cards.ignore = 'blender'", "free"), ("", "outside")] {
        lab.write("home/rota.toml", rules);
        lab.ok("config reload");
        lab.await_cards(&[state]);
    }
    for wrong in ["['/usr/bin/blender']", "['']", "['blend*']", "{ a = 1 }"] {
        lab.write("home/rota.toml", format!("[cards]\nignore = {wrong}"));
        lab.run("config reload").fails(1, "rota.toml, line 2");
    }
}

#[test]
fn a_small_program_that_grows_is_an_outside_process() {
    let (lab, training) = (Lab::on(ONE_CARD, ""), Bystander::start());
    lab.write("cards", computing(&[(&training, 100)]));
    until("it is seen", || lab.column("used_mib") == [100]);
    assert_eq!(lab.column("state"), ["free"]);
    lab.write("cards", computing(&[(&training, 900)]));
    lab.await_cards(&["outside"]);
}

#[test]
fn where_a_card_admits_one_process_a_small_program_is_waited_for_and_not_killed() {
    let lab = Lab::on(ONE_CARD, "cards.kill_outside_after = '1s'");
    let (office, intruder) = (Bystander::start(), Bystander::start());
    lab.write("cards", computing(&[(&office, 20), (&intruder, 900)]) + "mode GPU-0 3\n");
    until("the intruder has been ended", || !is_alive(intruder.0.id()));
    lab.write("cards", computing(&[(&office, 20)]) + "mode GPU-0 3\n");
    until("it has left the card", || lab.column("used_mib") == [20]);
    assert!(lab.column("state") == ["outside"] && is_alive(office.0.id()));
}

fn rtx3070(unlisted_mib: u32) -> String {
    format!("0\n0 00000000:01:00.0 GPU-0 8192 {unlisted_mib} NVIDIA GeForce RTX 3070\n")
}

#[test]
fn unlisted_memory_that_has_always_been_there_is_a_desktop_up_to_its_size() {
    let lab = Lab::on(&rtx3070(2880), "");
    lab.ok("run --gpus 1 -- true");
    lab.run("run --immediate --share --vram 5313M -- true").fails(1, "");
    for (unlisted, state) in [(4097, "unhealthy"), (3500, "free"), (0, "free"), (2880, "unhealthy")]
    {
        lab.write("cards", rtx3070(unlisted));
        until("it is seen", || lab.column("used_mib") == [unlisted]);
        assert_eq!(lab.column("state"), [state]);
    }
}

#[test]
fn unlisted_memory_is_no_fault_under_wsl_and_only_leaves_less_to_share() {
    let lab = Lab::on(&rtx3070(0), "");
    lab.write("cards", rtx3070(2880));
    lab.await_cards(&["unhealthy"]);
    lab.write("system/proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n");
    lab.ok("run --gpus 1 -- true");
    lab.ok("run --share --vram 5312M -- true");
    lab.run("run --immediate --share --vram 5313M -- true").fails(1, "");
}

#[test]
fn a_gh200_with_cached_pages_takes_a_job_for_144g() {
    for card in ["NVIDIA GH200 144G HBM3e\n", "NVIDIA Later Superchip\nnuma GPU-0 1\n"] {
        let lab = Lab::on(&format!("0\n0 00000009:01:00.0 GPU-0 146831 30000 {card}"), "");
        assert_eq!(lab.column("state"), ["free"]);
        lab.ok("run --vram 144G -- true");
    }
}

#[test]
fn another_node_learns_what_to_ignore_as_it_joins_and_at_a_reload() {
    let hardware = Lab::idle_on(ONE_CARD, "", &[]);
    let blender = program(&hardware, "blender");
    hardware.write("cards", computing(&[(&blender, 4000)]));
    let address = format!("{}:7682", own_loopback());
    let rules = format!("cluster.listen = '{address}'\nnodes.ws1.simulated = true\n");
    let mut cluster = Cluster::of(&address, &format!("{rules}cards.ignore = 'blender'"));
    cluster.node_env.clone_from(&hardware.server_env);
    cluster.start();
    cluster.join("ws2", "");
    cluster.await_cards(&["free"]);
    cluster.write("home/rota.toml", rules);
    cluster.ok("config reload");
    cluster.await_cards(&["outside"]);
}

#[test]
fn what_only_draws_or_has_no_size_outlives_an_intruder_who_is_named() {
    for (release, unlisted, state) in
        [("6.8.0", 0, "free"), ("6.8.0", 900, "outside"), ("6.6-microsoft-WSL2", 0, "outside")]
    {
        let cards = ONE_CARD.replace("24576 0", &format!("24576 {unlisted}"));
        let lab = Lab::idle_on(&cards, "cards.kill_outside_after = '1s'", &[]);
        lab.write("system/proc/sys/kernel/osrelease", release);
        let [xorg, office, intruder] =
            ["Xorg", "soffice.bin", "train\x1b[2J"].map(|name| program(&lab, name));
        let [xorg_id, office_id, intruder_id] = [&xorg, &office, &intruder].map(|one| one.0.id());
        let with_office = format!("{cards}process GPU-0 C {office_id} -1\n");
        let others = format!("process GPU-0 G {xorg_id} 7000\nprocess GPU-0 C {intruder_id} 900\n");
        lab.write("cards", format!("{with_office}{others}"));
        let lab = lab.started();
        until("the intruder has been ended", || !is_alive(intruder_id));
        let named = format!("outside process {intruder_id} (train?[2J)");
        assert!(lab.ok("audit").contains(&named) && lab.read("server.log").contains(&named));
        lab.write("cards", format!("{with_office}process GPU-0 G {xorg_id} 7000\n"));
        until("Xorg is named", || lab.ok("gpus").contains(&format!("process {xorg_id} (Xorg)")));
        lab.write("cards", with_office);
        until("only the office is left", || lab.column("used_mib") == [unlisted]);
        assert_eq!(lab.column("state"), [state]);
        assert!(is_alive(xorg_id) && is_alive(office_id));
    }
}

#[test]
fn a_job_is_not_put_where_an_ignored_program_leaves_it_too_little() {
    let cards = format!("{}0 00000000:09:00.0 GPU-2 49140 0 NVIDIA RTX A6000\n", equal_cards(2));
    let lab = Lab::on(&cards, "cards.ignore = 'blender'");
    let blender = program(&lab, "blender");
    let holding = |mib: u32| format!("{cards}process GPU-0 C {} {mib}\n", blender.0.id());
    // No time is left for a poll: the last look before the launch must find it.
    lab.write("cards", holding(20_000));
    assert_eq!(lab.ok("run --vram 20G :: echo $ROTA_GPUS"), "1\n");
    assert_eq!(lab.ok("run --gpus 1 :: echo $ROTA_GPUS"), "1\n");
    lab.gated("--vram 20G --time 1h", "gate");
    lab.at_gate("gate");
    assert_eq!(lab.ok("run --vram 20G :: echo $ROTA_GPUS"), "2\n");
    assert_eq!(lab.ok("run --vram 4G :: echo $ROTA_GPUS"), "0\n");

    let waiting = [1, 2]
        .map(|gpus| lab.submit(&format!("--gpus {gpus} --vram 24G --gpu-type rtx4090 -- true")));
    for job in waiting {
        let why = lab.json(&format!("why {job}"));
        assert!(why["text"].as_str().unwrap().contains("ws1:0 has only 4.4G left"), "{why}");
    }
    lab.write("cards", holding(900));
    lab.ok(&format!("wait {}", waiting[0]));
}
