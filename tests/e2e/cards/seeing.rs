//! `top`, `doctor`, the live page's data, the metrics and the notify hook.

use std::io::{Read, Write};

use rota_tests::cards::*;
use rota_tests::*;

fn get(lab: &Lab, path: &str) -> String {
    let log = lab.read("server.log");
    let address = log.split("page is at http://").nth(1).unwrap().split('/').next().unwrap();
    let (mut stream, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer.split_once("\r\n\r\n").unwrap().1.into()
}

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
fn the_web_shows_cards_and_expected_starts_and_nothing_private() {
    let lab = Lab::on(ONE_CARD, "cluster.web = '127.0.0.1:0'");
    lab.gated("--name train --gpus 1 --time 1h", "private-gate");
    Output::of(
        lab.command("submit --name next --gpus 1 -- echo private-word")
            .env("TOKEN", "private-value"),
    )
    .ok();
    let (live, metrics) = (get(&lab, "/live.json"), get(&lab, "/metrics"));
    assert!(!live.contains("private") && !metrics.contains("private"));
    let live: Value = serde_json::from_str(&live).unwrap();
    let wait = live["waiting"][0]["start"].as_u64().unwrap() - live["now"].as_u64().unwrap();
    assert!((3400..=3700).contains(&wait) && live["gpus"][0]["state"] == "busy", "{live}");
    for line in [
        r#"rota_gpu_state{card="ws1:0",type="rtx4090",uuid="GPU-0",state="busy"} 1"#,
        r#"rota_jobs{state="pending"} 1"#,
        "# EOF",
    ] {
        assert!(metrics.contains(line), "{line} in {metrics}");
    }
}

#[test]
fn the_calendar_and_the_pages_follow_the_bookings() {
    let lab = Lab::on(CARDS, "cluster.web = '127.0.0.1:0'");
    lab.ok("run -- true");
    lab.ok("book paper --gpus 2 --user ann --at 2099-01-05T09:00Z --for 2d");
    lab.ok(
        "book class --gpus 1 --user <b>; --every 14:00-16:00 --from 2098-02-03 --until 2098-02-05",
    );
    let feed = get(&lab, "/bookings.ics");
    let values = |name: &str| -> Vec<&str> {
        feed.split("\r\n").filter_map(|line| line.strip_prefix(name)).collect()
    };
    let class = r"class: 1 GPU for <b>\;";
    assert_eq!(values("SUMMARY:"), [class, class, class, "paper: 2 GPUs for ann"], "{feed}");
    assert_eq!(values("DTSTART:")[3], "20990105T090000Z");
    assert_eq!(values("DTEND:")[3], "20990107T090000Z");
    let live: Value = serde_json::from_str(&get(&lab, "/live.json")).unwrap();
    assert_eq!(live["bookings"], lab.json("bookings"));

    lab.ok("sim --history --html page.html");
    let page = lab.read("page.html");
    assert!(
        page.contains("paper") && page.contains("&lt;b&gt;") && !page.contains("<b>"),
        "{page}"
    );

    lab.ok("unbook class");
    until("the calendar has lost the class", || !get(&lab, "/bookings.ics").contains("class"));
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
