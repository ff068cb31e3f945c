//! `top`, `doctor` and the notify hook.

use std::io::Write;

use rota_tests::cards::*;
use rota_tests::*;

fn events(lab: &Lab) -> Vec<String> {
    let each = lab
        .read("home/events")
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .collect::<Vec<_>>();
    each.iter()
        .map(|event| format!("{} {}", event["event"].as_str().unwrap(), event["job"]["id"]))
        .collect()
}

#[test]
fn top_shows_an_idle_lab_a_busy_one_and_a_sick_card() {
    let lab = Lab::on(CARDS, "");
    let frame = || lab.ok("top").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        frame().contains("3 of 3 GPUs free, 0 running, 0 waiting") && frame().contains("No jobs"),
        "{}",
        frame()
    );
    lab.gated("--name train --vram 40G", "gate");
    lab.submit("--name next --vram 40G -- true");
    let sick = CARDS.replace("0 00000000:3B", "15 00000000:3B");
    lab.write(
        "cards",
        format!("{sick}busy GPU-a100 70\nprocess GPU-a100 C {} 20480\n", lab.at_gate("gate")),
    );
    until("the load shows", || {
        frame().contains("ws1:2 a100 busy ███████░░░ 70% ██████░░░░ 20G/40G 1")
    });
    for text in [
        "1 of 3 GPUs free, 1 running, 1 waiting",
        "ws1:0 t4 unhealthy",
        "is lost",
        "2 next",
        "resources",
    ] {
        assert!(frame().contains(text), "{text} in {}", frame());
    }
    assert_eq!(lab.json("top")["jobs"][1]["name"], "next");
}

#[test]
fn top_redraws_in_a_terminal_and_restores_it() {
    let lab = Lab::workstation();
    let mut viewer = lab
        .command("run --pty :: $ROTA top")
        .stdin(std::process::Stdio::piped())
        .stdout(std::fs::File::create(lab.path("screen")).unwrap())
        .spawn()
        .unwrap();
    until("it has drawn", || lab.read("screen").contains("4 of 4 GPUs free"));
    lab.gated("--gpus 1", "gate");
    until("it has redrawn", || lab.read("screen").contains("3 of 4 GPUs free"));
    viewer.stdin.as_mut().unwrap().write_all(b"q").unwrap();
    assert!(viewer.wait().unwrap().success());
    assert!(lab.read("screen").ends_with("\x1b[?25h\x1b[?1049l"));
}

#[test]
fn doctor_names_each_fault_and_its_remedy() {
    let mut lab = Lab::on(CARDS, "");
    let faults = |lab: &Lab| {
        let output = lab.doctor("--json");
        let all: Vec<Value> = serde_json::from_str(&output.out).unwrap();
        let faults: Vec<Value> = all
            .iter()
            .filter(|one| one["verdict"] == "fault" && one["mend"].is_string())
            .map(|one| one["check"].clone())
            .collect();
        assert_eq!(output.code, i32::from(!faults.is_empty()));
        faults
    };
    assert!(faults(&lab).is_empty());
    lab.write("cards", CARDS.replace("0 00000000:3B", "15 00000000:3B"));
    lab.await_cards(&["unhealthy", "free", "free"]);
    assert_eq!(faults(&lab), ["driver", "cards"]);
    lab.stop_server();
    lab.write("cards", CARDS);
    lab.write("home/rota.toml", "nonsense = 1");
    std::fs::set_permissions(lab.path("home"), std::os::unix::fs::PermissionsExt::from_mode(0o777))
        .unwrap();
    assert_eq!(faults(&lab), ["folders", "rules", "server"]);
}

#[test]
fn the_hook_hears_of_each_kind_of_event_in_order() {
    let rules = "notify.command = 'cat >> events'\ncards.idle_after = '1s'\nqos.urgent = { priority = 1, preempts = ['normal'] }\naccounts.default.qos = 'urgent'";
    let lab = Lab::on(ONE_CARD, rules);
    lab.run("run -- false");
    lab.gated("--gpus 1", "gate");
    until("it is idle", || events(&lab).len() == 4);
    lab.ok("run --gpus 1 --qos urgent -- true");
    until("it has started again", || events(&lab).len() >= 8);
    assert_eq!(
        events(&lab)[..8],
        [
            "start 1",
            "failure 1",
            "start 2",
            "idle 2",
            "preemption 2",
            "start 3",
            "end 3",
            "start 2"
        ]
    );
}

#[test]
fn a_hook_that_hangs_delays_no_job() {
    let lab = Lab::idle("");
    lab.write(
        "home/rota.toml",
        format!("[notify]\nevents = 'end'\ncommand = '{}; cat >> events'", lab.gate("hook")),
    );
    let lab = lab.started();
    (0..3).for_each(|_| drop(lab.ok("run -- true")));
    assert!(events(&lab).is_empty());
    lab.open("hook");
    until("all are heard", || events(&lab) == ["end 1", "end 2", "end 3"]);
}
