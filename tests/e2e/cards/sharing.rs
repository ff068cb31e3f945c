//! Several jobs on one card, and what each is measured to use.

use rota_tests::cards::*;
use rota_tests::*;

#[test]
fn field_case_2_four_of_five_start_before_any_has_allocated() {
    let lab = Lab::on(ONE_CARD, "");
    let jobs = ["a", "b", "c", "d", "e"].map(|gate| lab.gated("--share --vram 6G", gate));
    let processes =
        ["a", "b", "c", "d"].map(|gate| format!("process GPU-0 C {} 6144\n", lab.at_gate(gate)));
    assert_eq!(lab.column("jobs"), [json!(jobs[..4])]);
    lab.write("cards", format!("{ONE_CARD}{}", processes.concat()));
    until("the card is full", || lab.column("used_mib") == [24576]);
    assert_eq!(
        jobs.map(|job| lab.show(job)["state"].clone()),
        ["running", "running", "running", "running", "pending"]
    );
    lab.write("cards", format!("{ONE_CARD}{}", processes[1..].concat()));
    lab.open("a");
    lab.at_gate("e");
}

#[test]
fn field_case_3_an_overrun_is_stopped_with_the_reason_and_its_neighbour_lives() {
    for flags in [&[][..], &["-DOLD_DRIVER"]] {
        let lab = Lab::idle_on(ONE_CARD, "", flags).started();
        let (greedy, modest) =
            (lab.gated("--share --vram 4G", "a"), lab.gated("--share --vram 4G", "b"));
        lab.write(
            "cards",
            format!(
                "{ONE_CARD}process GPU-0 C {} 10240\nprocess GPU-0 C {} 4096\n",
                lab.at_gate("a"),
                lab.at_gate("b")
            ),
        );
        let ended = lab.await_state(greedy, "out_of_memory");
        assert_eq!(
            ended["note"],
            "it took 10G of GPU memory on a shared card, and asked for 4G (--vram)"
        );
        assert_eq!(ended["efficiency"]["peak_vram_mib"], 10240);
        assert!(lab.read("rota-1.out").contains("ran out of memory"));
        assert_eq!(lab.show(modest)["state"], "running");
        assert_eq!(lab.json("nodes")[0]["enforcement"]["vram"], "watched");
    }
}

#[test]
fn field_case_3_the_drivers_cap_is_set_on_the_jobs_cgroup() {
    if !has_cgroups() {
        return;
    }
    let lab = Lab::idle_on(ONE_CARD, "", &["-DCAP"]).started();
    let own = lab.ok("run --share --vram 4G :: sed -n 's/^0:://p' /proc/self/cgroup");
    let caps = lab.read("caps");
    assert!(
        caps.starts_with("GPU-0 /sys/") && caps.ends_with(&format!("{} 0 4096\n", own.trim())),
        "{caps}"
    );
    assert_eq!(lab.json("nodes")[0]["enforcement"]["vram"], "driver");

    std::fs::remove_file(lab.path("caps")).unwrap();
    std::fs::create_dir(lab.path("caps")).unwrap();
    lab.ok("run --share --vram 4G -- true");
    assert_eq!(lab.json("nodes")[0]["enforcement"]["vram"], "watched");
}

#[test]
fn field_case_9_later_slices_do_not_starve_a_job_that_needs_the_card() {
    let lab = Lab::on(ONE_CARD, "scheduler.order = 'fifo'");
    lab.gated("--share --vram 6G --time 1h", "first");
    let wide = lab.gated("--gpus 1", "wide");
    let later =
        ["", "--time 2h"].map(|limit| lab.submit(&format!("--share --vram 6G {limit} -- true")));
    lab.ok("run --share --vram 6G --time 5m -- true");
    lab.open("first");
    lab.await_state(wide, "running");
    assert_eq!(later.map(|job| lab.show(job)["state"].clone()), ["pending", "pending"]);
}

#[test]
fn field_case_11_an_idle_card_is_flagged_and_released_only_by_choice() {
    let lab = Lab::on(&equal_cards(2), "cards.idle_after = '1s'");
    let (idle, busy) = (lab.gated("--gpus 1", "a"), lab.gated("--gpus 1", "b"));
    lab.write(
        "cards",
        format!("{}process GPU-1 C {} 900\nbusy GPU-1 80\n", equal_cards(2), lab.at_gate("b")),
    );
    until("only the first is flagged", || {
        lab.show(idle)["efficiency"]["idle_seconds"].as_u64() >= Some(3)
            && lab.column("idle") == [true, false]
    });
    assert!(lab.ok("queue").contains("ws1:0 (idle)"));
    lab.write("home/rota.toml", "cards.release_idle_after = '2s'");
    lab.ok("config reload");
    assert_eq!(lab.await_state(idle, "cancelled")["reason"], "idle");
    assert_eq!(lab.show(busy)["state"], "running");
}

#[test]
fn use_is_measured_across_a_restart_and_a_smaller_card_is_suggested() {
    let mut lab = Lab::on(&format!("{CARDS}busy GPU-a100 60\n"), "");
    let job = lab.gated("--vram 40G", "gate");
    lab.write(
        "cards",
        format!("{CARDS}busy GPU-a100 60\nprocess GPU-a100 C {} 9000\n", lab.at_gate("gate")),
    );
    until("the peak is seen", || lab.show(job)["efficiency"]["peak_vram_mib"] == 9000);
    lab.kill_server();
    lab.write("cards", format!("{CARDS}busy GPU-a100 60\n"));
    lab.start();
    until("it has run long enough to judge", || {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        lab.show(job)["runs"][0]["start"].as_u64().unwrap() + 3 <= now
    });
    lab.open("gate");
    let ended = lab.await_state(job, "completed");
    assert_eq!(
        (&ended["efficiency"]["gpu_percent"], &ended["efficiency"]["peak_vram_mib"]),
        (&json!(60), &json!(9000))
    );
    assert!(ended["efficiency"]["peak_mem_mib"].as_u64() > Some(0));
    assert!(lab.ok(&format!("show {job}")).contains("such as the t4: ask for --vram 11G"));
    assert_eq!(
        (&lab.json("history")[0]["hint"], &lab.json("usage")[0]["peak_vram_mib"]),
        (&ended["hint"], &json!(9000))
    );
    assert!(lab.ok("history").contains("60%  8.7G"), "{}", lab.ok("history"));
}
