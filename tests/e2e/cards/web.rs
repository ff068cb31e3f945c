//! What `cluster.web` serves: the live page's data, the calendar and the metrics.

use std::io::{Read, Write};
use std::process::Command;

use rota_tests::cards::*;
use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::*;

const WEB: &str = "cluster.web = '127.0.0.1:0'\n";
/// Beside the server's own cards, a desk machine and one that is due for maintenance.
const MORE_NODES: &str = "
nodes.desk = { simulated = true, gpus = [{ type = 'a', vram = '8G' }], desk = { user = 'ann', hours = 'Mon-Sun 00:00-24:00' } }
nodes.old = { simulated = true, gpus = [{ type = 'a', vram = '8G' }] }
";

fn get(lab: &Lab, path: &str) -> String {
    let log = lab.read("server.log");
    let address = log.split("page is at http://").last().unwrap().split('/').next().unwrap();
    let (mut stream, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer.split_once("\r\n\r\n").unwrap().1.into()
}

fn get_json(lab: &Lab, path: &str) -> Value {
    serde_json::from_str(&get(lab, path)).unwrap()
}

/// `live.json`, once it is as wanted. An answer can be a second old.
#[track_caller]
fn await_live(lab: &Lab, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut live = Value::Null;
    until(what, || {
        live = get_json(lab, "/live.json");
        holds(&live)
    });
    live
}

fn each(list: &Value, key: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|one| one[key].clone()).collect()
}

/// A long job, another that is being preempted, a sick card on a drained node, desk hours and maintenance.
fn troubled_lab() -> Cluster {
    let rules = "scheduler.grace = '10m'\nqos.urgent = { priority = 1, preempts = ['normal'] }\naccounts.default.qos = 'urgent'";
    let address = format!("{}:7682", own_loopback());
    let rules = format!("{WEB}cluster.listen = '{address}'\n{rules}{MORE_NODES}");
    let mut lab = Cluster::around(Lab::idle_on(&equal_cards(3), &rules, &[]), &address);
    lab.start();
    lab.join("desk", "");
    lab.join("old", "");
    lab.gated("--name long --gpus 1 --time 3d --nodelist ws1", "long");
    let stubborn = format!("trap '' TERM; {}", lab.gate("guest"));
    lab.submit(&format!("--name guest --gpus 1 --time 6h --nodelist old :: {stubborn}"));
    lab.at_gate("guest");
    lab.submit("--name urgent --qos urgent --gpus 1 --time 1h --nodelist old -- true");
    lab.write("cards", equal_cards(3).replace("0 00000000:03", "15 00000000:03"));
    until("the card is lost", || lab.column("state").contains(&json!("unhealthy")));
    lab.ok("drain ws1 --reason fan");
    lab.ok("drain old --at now+2d --for 2h");
    lab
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
fn a_drain_or_desk_hours_make_a_card_neither_free_nor_unhealthy() {
    let lab = troubled_lab();
    let live =
        await_live(&lab, "the drain shows", |live| live["closed"].to_string().contains("old"));
    let (gpus, metrics) = (lab.list("gpus"), get(&lab, "/metrics"));
    let card = |id: &str| gpus.iter().find(|gpu| gpu["id"] == id).unwrap();
    for (id, state) in [
        ("ws1:0", "busy"),
        ("ws1:1", "unavailable"),
        ("ws1:2", "unhealthy"),
        ("desk:0", "reserved"),
    ] {
        assert_eq!(card(id)["state"], state, "{id}");
        let of_card = metrics
            .lines()
            .filter(|line| line.starts_with(&format!("rota_gpu_state{{card=\"{id}\"")));
        let set: Vec<&str> = of_card.filter(|line| line.ends_with(" 1.0")).collect();
        assert!(set.len() == 1 && set[0].contains(&format!("state=\"{state}\"")), "{set:?}");
    }
    let note = card("ws1:2")["note"].as_str().unwrap();
    assert!(note.contains("is lost") && note.contains("its node is drained"), "{note}");
    assert_eq!(each(&live["gpus"], "state"), lab.column("state"));
    assert_eq!(each(&lab.json("nodes"), "gpus_free"), [0, 0, 0]);
}

#[test]
fn a_silent_node_has_its_time_and_its_cards_are_not_unhealthy() {
    let mut lab = Cluster::with(2, "web = '127.0.0.1:0'");
    lab.kill_node("ws2");
    let live = await_live(&lab, "ws2 is silent", |live| live["nodes"][1]["state"] == "silent");
    assert_eq!(live["nodes"][1]["remarks"][0][1], lab.node("ws2")["silent_since"]);
    assert_eq!(each(&live["gpus"], "state"), ["free", "free", "unavailable", "unavailable"]);
}

#[test]
fn promtool_accepts_the_metrics() {
    if !has(Command::new("promtool").arg("--version").output().is_ok(), "promtool") {
        return;
    }
    let promtool_accepts = |lab: &Lab| {
        lab.write("metrics", get(lab, "/metrics"));
        let input = std::fs::File::open(lab.path("metrics")).unwrap();
        let output =
            Command::new("promtool").args(["check", "metrics"]).stdin(input).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    };
    promtool_accepts(&Lab::with(WEB));
    let lab = troubled_lab();
    until("the drain shows", || get(&lab, "/metrics").contains("state=\"drained\"} 1"));
    promtool_accepts(&lab);
    assert!(lab.read("metrics").contains("rota_user_jobs_pending{"));
}

#[test]
fn the_past_day_outlasts_many_cancelled_jobs_and_a_restart() {
    let mut lab = Lab::on(&format!("{ONE_CARD}busy GPU-0 70\n"), WEB);
    lab.ok("run --name early --gpus 1 -- true");
    lab.ok("book paper --gpus 1 --at now --for 2s");
    let array = lab.submit("--hold --array 1-4200 -- true");
    // Each task that is cancelled alone becomes a record of its own.
    let tasks: Vec<String> = (1..=4200).step_by(2).map(|task| format!("{array}_{task}")).collect();
    lab.ok(&format!("cancel {}", tasks.join(" ")));
    lab.ok(&format!("cancel {array}"));
    until("the booking has ended", || lab.list("bookings").is_empty());
    let has_the_past = |live: &Value| {
        let Value::Array(bookings) = &live["timeline"]["bookings"] else { return false };
        live["waiting_count"] == 0
            && each(&live["timeline"]["jobs"], "name") == ["early"]
            && bookings.len() == 1
            && bookings[0]["name"] == "paper"
            && bookings[0]["lanes"] == json!([0])
            && bookings[0]["times"][0][1].as_f64() <= live["now"].as_f64()
    };
    await_live(&lab, "the past shows", has_the_past);
    let was_busy = |lab: &Lab| {
        let steps = &get_json(lab, "/use.json")["GPU-0"];
        steps.as_array().into_iter().flatten().any(|step| step["sum"].as_u64() >= Some(70))
    };
    until("the card has been read", || was_busy(&lab));

    lab.stop_server();
    lab.write("cards", ONE_CARD);
    lab.start();
    await_live(&lab, "the past is back", has_the_past);
    assert!(was_busy(&lab));
}

#[test]
fn a_users_colour_outlasts_their_jobs_and_a_restart() {
    let Some(mut lab) = Lab::shared(&format!("{WEB}{MORE_NODES}")) else { return };
    let colours = |lab: &Lab, wanted: &[&str]| {
        await_live(lab, &format!("the colours are {wanted:?}"), |live| {
            live["timeline"]["users"] == json!(wanted)
        });
    };
    let first = lab.submit_as("bo", "--hold -- true");
    lab.submit_as("ann", "--hold -- true");
    colours(&lab, &["bo", "ann"]);
    lab.ok(&format!("cancel {first}"));
    colours(&lab, &["", "ann"]);
    lab.stop_server();
    lab.start();
    colours(&lab, &["", "ann"]);
    lab.submit_as("bo", "--hold -- true");
    colours(&lab, &["bo", "ann"]);
}

#[test]
fn the_webs_why_is_the_commands_without_the_servers_paths() {
    let lab = Lab::on(&equal_cards(2), &format!("{WEB}limits.per_user.gpus = 1"));
    lab.gated("--gpus 1", "private-gate");
    let capped = lab.submit("--name capped --gpus 1 -- echo private-word");
    lab.write("held.sh", "#!/bin/sh\n#SBATCH --comment private-comment\necho private-script\n");
    let held = lab.submit("--hold held.sh");
    let failed = lab.submit("--dependency after:1 -- /private/program");
    lab.await_state(failed, "failed");
    let live = await_live(&lab, "the jobs show", |live| {
        live["timeline"]["jobs"].to_string().contains("failed")
    });
    assert_eq!(live["people"][0]["limits"][0]["text"], "1 of 1 GPU");
    assert_eq!(get_json(&lab, &format!("/why/{held}")), lab.json(&format!("why {held}")));
    assert_eq!(get_json(&lab, &format!("/why/{capped}"))["limit"]["used"], 1);
    let folder = lab.path("").display().to_string();
    let whys = (0..=failed + 1).map(|job| format!("/why/{job}"));
    for path in whys.chain(["/live.json", "/jobs/:", "/jobs/:program"].map(String::from)) {
        let text = get(&lab, &path);
        assert!(
            text.starts_with('{') && !text.contains("private") && !text.contains(&folder),
            "{text}"
        );
    }
    // A search must not tell of what the page leaves out.
    let found = get_json(&lab, "/jobs/:private");
    assert!(["running", "waiting", "ended"].iter().all(|list| found[list] == json!([])), "{found}");
}

#[test]
fn the_web_names_no_outside_program_and_no_error_of_another_cluster() {
    let far = "partitions.near.default = true
        partitions.far.forward = { via = ['sh', '-c', 'echo /private/key >&2; exit 255'] }";
    let lab = Lab::on(ONE_CARD, &format!("{WEB}{far}"));
    let outsider = Bystander::start();
    lab.write("cards", format!("{ONE_CARD}process GPU-0 C {} 9000\n", outsider.0.id()));
    let jobs = [lab.submit("--gpus 1 -- true"), lab.submit("-p far -- true")];
    for (job, secret) in jobs.into_iter().zip(["(sleep)", "/private/key"]) {
        until("why tells it", || lab.ok(&format!("why {job}")).contains(secret));
        let path = format!("/why/{job}");
        until("the page has the same state", || {
            let why = get(&lab, &path) + &get(&lab, "/live.json");
            assert!(!why.contains(secret), "{why}");
            get(&lab, &path).contains(if job == jobs[0] {
                "did not put there"
            } else {
                "see `rota why`"
            })
        });
    }
}
