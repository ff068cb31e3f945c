//! What NVIDIA's driver 580.178.04 reported of a real H100, given back by the stand-in library.

use rota_tests::*;

const IDLE: &str = include_str!("../../fixtures/h100.txt");
const UUID: &str = "GPU-0112e570-b030-d8df-80d1-1089ea3df580";

#[test]
fn the_card_is_found_and_its_memory_in_use_is_what_nvidia_smi_shows() {
    let lab = Lab::on(IDLE, "");
    until("it has been read", || !lab.column("used_mib")[0].is_null());
    let card = &lab.list("gpus")[0];
    assert_eq!(
        json!([card["type"], card["vram_mib"], card["pci"], card["state"], card["used_mib"]]),
        json!(["h100", 81559, "0000:00:06.0", "free", 0])
    );
    let job = lab.gated("--vram 80G", "gate");
    // With PyTorch at 1634M, the driver counted 8M more than it listed.
    let busy = IDLE.replace(" 81559 0 ", " 81559 8 ");
    lab.write("cards", format!("{busy}process {UUID} C {} 1634\n", lab.at_gate("gate")));
    until("the job is seen", || lab.column("used_mib") == [1642]);
    until("its peak is known", || lab.show(job)["efficiency"]["peak_vram_mib"] == 1634);
}

#[test]
fn a_short_run_that_was_seen_only_as_it_started_gets_no_hint() {
    let lab = Lab::on(IDLE, "");
    let job = lab.gated("--gpus 1", "gate");
    lab.write("cards", format!("{IDLE}process {UUID} C {} 518\n", lab.at_gate("gate")));
    until("it has run for three seconds", || {
        let (now, shown) = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs(), lab.show(job));
        shown["efficiency"]["peak_vram_mib"] == 518
            && shown["runs"][0]["start"].as_u64().unwrap() + 4 <= now
    });
    lab.write("cards", IDLE);
    lab.open("gate");
    assert_eq!(lab.await_state(job, "completed")["hint"], Value::Null);
}

#[test]
fn on_a_shared_card_jax_and_tensorflow_take_only_what_they_need() {
    let lab = Lab::on(IDLE, "");
    let echo = ":: echo ${XLA_PYTHON_CLIENT_PREALLOCATE-unset} ${TF_FORCE_GPU_ALLOW_GROWTH-unset}";
    assert_eq!(lab.ok(&format!("run --share --vram 6G {echo}")), "false true\n");
    assert_eq!(lab.ok(&format!("run --vram 6G {echo}")), "unset unset\n");
    let mut own = lab.command(&format!("run --share --vram 6G {echo}"));
    assert_eq!(Output::of(own.env("XLA_PYTHON_CLIENT_PREALLOCATE", "true")).ok(), "true true\n");
}
