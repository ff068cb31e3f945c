//! Processes on the cards that Rota did not put there.

use rota_tests::cards::*;
use rota_tests::*;

#[test]
fn field_case_21_an_outside_process_is_shown_avoided_and_left_alive() {
    let (lab, bystander) = (Lab::on(&equal_cards(2), ""), Bystander::start());
    let pid = bystander.0.id();
    // No time is left for a poll: the last look before the launch must find it.
    lab.write("cards", format!("{}process GPU-0 C {pid} 20480\n", equal_cards(2)));
    assert_eq!(lab.ok("run --gpus 1 :: echo $ROTA_GPUS $ROTA_RESTART_COUNT"), "1 0\n");
    let (card, user) = (&lab.json("gpus")[0], &lab.show(1)["user"]);
    assert_eq!(
        (&card["state"], &card["outside"]),
        (&json!("outside"), &json!([{ "pid": pid, "user": user, "vram_mib": 20480, "job": null }]))
    );
    let wide = lab.submit("--gpus 2 -- true");
    assert!(
        lab.json(&format!("why {wide}"))["text"]
            .as_str()
            .unwrap()
            .contains(&format!("process {pid}"))
    );
    assert!(is_alive(pid));
    lab.write("cards", equal_cards(2));
    lab.ok(&format!("wait {wide}"));
}

#[test]
fn an_outside_process_is_ended_by_choice_but_not_on_an_excluded_card() {
    let (unwelcome, spared, desktop) = (Bystander::start(), Bystander::start(), Bystander::start());
    let processes = format!(
        "process GPU-0 C {} 900\nprocess GPU-1 M {} 900\nprocess GPU-1 G {} 900\n",
        spared.0.id(),
        unwelcome.0.id(),
        desktop.0.id()
    );
    let lab = Lab::on(
        &(equal_cards(2) + &processes),
        "cards.kill_outside_after = '1s'\nnodes.ws1.exclude_gpus = [0]",
    );
    until("it has been ended", || !is_alive(unwelcome.0.id()));
    lab.ok("run -- true");
    assert!(is_alive(spared.0.id()) && is_alive(desktop.0.id()));
}

#[test]
fn field_case_22_a_desktop_blocks_nothing_but_leaves_less_to_share() {
    let (xorg, browser) = (Bystander::start(), Bystander::start());
    let lab = Lab::on(
        &format!(
            "{ONE_CARD}process GPU-0 G {} 400\nprocess GPU-0 CG {} 176\n",
            xorg.0.id(),
            browser.0.id()
        ),
        "",
    );
    assert_eq!(lab.column("state"), ["free"]);
    lab.ok("run --vram 24G -- true");
    lab.ok("run --share --vram 24000M -- true");
    lab.run("run --immediate --share --vram 24001M -- true").fails(1, "");
}

#[test]
fn field_case_24_a_dead_processs_memory_sets_only_its_card_aside() {
    let (lab, gone) = (Lab::on(&equal_cards(2), ""), Bystander::start().0.id());
    lab.write("cards", format!("{}process GPU-0 C {gone} 8192\n", equal_cards(2)));
    lab.await_cards(&["unhealthy", "free"]);
    assert!(lab.ok("gpus").contains(&format!("8G is still held by process {gone}")));
    lab.write("cards", equal_cards(2));
    lab.await_cards(&["free", "free"]);
}

#[test]
fn field_case_25_a_container_that_outlives_its_job_keeps_the_card_out_of_use() {
    let (lab, container) = (Lab::on(ONE_CARD, "cards.idle_after = '1s'"), Bystander::start());
    let job = lab.gated("--gpus 1", "gate");
    lab.at_gate("gate");
    lab.write("cards", format!("{ONE_CARD}process GPU-0 C {} 9000\n", container.0.id()));
    until("its memory counts as the job's", || {
        lab.show(job)["efficiency"]["peak_vram_mib"] == 9000
    });
    assert_eq!(lab.column("idle"), [false]);
    let next = lab.submit("--gpus 1 -- true");
    lab.ok(&format!("cancel {job}"));
    lab.await_state(job, "cancelled");
    assert_eq!(
        (lab.column("state"), &lab.show(next)["runs"]),
        (vec![json!("outside")], &json!([]))
    );
    lab.write("cards", ONE_CARD);
    lab.ok(&format!("wait {next}"));
}

#[test]
fn field_case_18_unconfined_a_stray_is_reported_against_its_job() {
    let lab = Lab::on(&equal_cards(2), "");
    let job = lab.gated("--gpus 1", "gate");
    lab.write("cards", format!("{}process GPU-1 C {} 700\n", equal_cards(2), lab.at_gate("gate")));
    lab.await_cards(&["busy", "outside"]);
    assert_eq!(lab.column("outside")[1][0]["job"], job);
    until("the job is marked", || lab.show(job)["efficiency"]["used_other_cards"] == true);
}
