//! Cards and drivers that fail, and come back.

use rota_tests::cards::*;
use rota_tests::*;

#[test]
fn field_case_26_a_lost_or_hung_card_is_set_aside_alone_and_returns() {
    for (status, reason, mask) in [("15", "is lost", "1"), ("-1", "does not answer", "GPU-a100")] {
        let lab = Lab::on(CARDS, "");
        lab.write("cards", CARDS.replace("0 00000000:5E", &format!("{status} 00000000:5E")));
        lab.await_cards(&["free", "unhealthy", "free"]);
        assert!(lab.column("note")[1].as_str().unwrap().contains(reason));
        let waiting = lab.submit("--gpu-type v100s :: echo $CUDA_VISIBLE_DEVICES");
        assert_eq!(
            lab.ok("run --vram 40G :: echo $CUDA_VISIBLE_DEVICES $ROTA_GPU_UUIDS"),
            format!("{mask} GPU-a100\n")
        );
        assert_eq!(lab.show(waiting)["state"], "pending");
        lab.write("cards", CARDS);
        lab.ok(&format!("wait {waiting}"));
        assert_eq!(lab.ok("run --vram 40G :: echo $CUDA_VISIBLE_DEVICES"), "2\n");
    }
}

#[test]
fn field_case_27_after_an_update_running_jobs_go_on_and_new_ones_wait() {
    let (lab, updated) = (Lab::on(&equal_cards(2), ""), format!("18{}", &equal_cards(2)[1..]));
    let running = lab.gated("--gpus 1", "gate");
    lab.write("cards", format!("{updated}process GPU-0 C {} 700\n", lab.at_gate("gate")));
    let waiting = lab.submit("--gpus 1 -- touch started");
    until("the cause is named", || {
        lab.json(&format!("why {waiting}"))["text"].as_str().unwrap().contains("reboot needed")
    });
    until("the running job is still watched", || {
        lab.show(running)["efficiency"]["peak_vram_mib"] == 700
    });
    lab.ok("run -- true");
    assert!(!lab.path("started").exists());
    lab.write("cards", equal_cards(2));
    lab.ok(&format!("wait {waiting}"));
    assert_eq!(lab.show(waiting)["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn field_case_28_after_a_sleep_the_driver_is_tried_before_any_start() {
    let lab = Lab::on(ONE_CARD, "");
    let job = lab.submit("--hold --gpus 1 -- touch started");
    signal(lab.server_pid(), rustix::process::Signal::STOP);
    lab.write("cards", format!("999{}", &ONE_CARD[1..]));
    signal(lab.server_pid(), rustix::process::Signal::CONT);
    lab.ok(&format!("release {job}"));
    lab.await_cards(&["unhealthy"]);
    lab.await_state(job, "pending");
    assert!(!lab.path("started").exists());
    lab.write("cards", ONE_CARD);
    lab.ok(&format!("wait {job}"));
}

#[test]
fn field_case_29_queued_jobs_outlast_a_driver_that_is_late_or_hangs_at_boot() {
    for status in ["9", "-1"] {
        let mut lab = Lab::on(ONE_CARD, "");
        let job = lab.submit("--hold --gpus 1 -- true");
        lab.stop_server();
        lab.write("cards", status);
        lab.start();
        lab.ok(&format!("release {job}"));
        lab.ok("run -- true");
        assert!(
            lab.json(&format!("why {job}"))["text"].as_str().unwrap().contains("NVIDIA driver")
        );
        lab.write("cards", ONE_CARD);
        lab.ok(&format!("wait {job}"));
    }
}

#[test]
fn field_case_29_cards_appear_once_the_library_is_installed() {
    let lab = Lab::idle_on(ONE_CARD, "", &[]);
    let library = std::fs::read(lab.path("libnvidia-ml.so.1")).unwrap();
    lab.write("libnvidia-ml.so.1", "no library");
    let lab = lab.started();
    lab.await_cards(&[]);
    assert!(lab.doctor("--json").out.contains("is there but cannot be loaded"));
    lab.write("libnvidia-ml.so.1", library);
    lab.await_cards(&["free"]);
}
