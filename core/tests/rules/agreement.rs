//! What `why` says of a job, against its blockers and the reservation that a timeline draws.

use rota_core::job::JobId;
use rota_core::sim::{Playback, Preset};
use rota_core::units::{Span, Time};
use serde_json::{Value, json};

use crate::*;

const WEB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../web");

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn secs(time: &Value) -> Option<u64> {
    time.as_f64().map(|time| time as u64)
}

fn lanes_of(area: &Value) -> impl Iterator<Item = usize> {
    items(&area["at"]).iter().map(|stretch| stretch[0].as_u64().unwrap() as usize)
}

/// Each disagreement at any instant, or halfway to the next, and how many reservations were seen.
fn disagreements(source: &ScenarioSource) -> (Vec<String>, usize) {
    let mut playback = Playback::new(Scenario::read(source).unwrap().run(|_, _| {}));
    let timeline = playback.simulation.timeline();
    let instants = timeline.instants.windows(2).flat_map(|two| [two[0], (two[0] + two[1]) / 2.0]);
    let (mut all, mut seen) = (Vec::new(), 0);
    for now in instants.map(|at| at as u64) {
        let moment = json!(playback.moment(Time(now * 1000)));
        let held_by = |id: JobId| {
            let runs = &timeline.jobs.iter().find(|job| job.id == id).unwrap().runs;
            let current = runs.iter().filter(|run| (run.start..run.end).contains(&(now as f64)));
            current.flat_map(|run| &run.at).map(|&(lane, ..)| lane).collect::<Vec<usize>>()
        };
        for waiting in items(&moment["waiting"]) {
            let id = JobId(waiting["id"].as_u64().unwrap());
            let why = playback.why(id, Time(now * 1000)).unwrap();
            let mut check = |holds: bool, what: &str| {
                if !holds {
                    all.push(format!("job {id} at {now}s, {what}: {}", why.text));
                }
            };
            check(json!(why.reason) == waiting["reason"], "another reason in the queue");
            let blocked: Vec<usize> = why.blocked_by.iter().flat_map(|&id| held_by(id)).collect();
            let cause = why.text.split_once(" free for it.").map_or("", |(cause, _)| cause);
            let mut nodes = timeline.lanes.iter().map(|lane| &lane.node);
            let named = nodes.find(|node| cause.contains(&format!(", and {node}")));
            let is_named =
                |lane: usize| named.is_none_or(|node| timeline.lanes[lane].node == *node);
            check(
                blocked.is_empty() || blocked.iter().any(|&lane| is_named(lane)),
                "no blocker on the node that it names",
            );
            let reservations = items(&moment["reservations"]);
            for drawn in reservations.iter().filter(|drawn| drawn["id"] == waiting["id"]) {
                seen += 1;
                check(lanes_of(drawn).all(is_named), "reserved on another node");
                if named.is_some() && reservations.len() == 1 {
                    let under = |lane| blocked.contains(&lane);
                    check(lanes_of(drawn).any(under), "no blocker under its reservation");
                }
                match secs(&drawn["start"]) {
                    Some(start) if why.estimated_start == Some(start) => {}
                    Some(start) => {
                        let wait = Span::from_secs(start - now).rough();
                        let said = format!(" is reserved for it in {wait},");
                        check(why.text.contains(&said), "drawn at another time");
                    }
                    None => {
                        let likely = secs(&drawn["likely_start"]);
                        let agrees = likely.zip(why.likely_start).is_none_or(|(a, b)| a == b);
                        check(agrees, "another prediction");
                    }
                }
            }
        }
    }
    (all, seen)
}

fn check_under_each_scheduler(scenarios: impl Iterator<Item = String>) {
    let (mut all, mut seen) = (Vec::new(), 0);
    for text in scenarios {
        // A policy needs an interpreter, which the core lacks, so its jobs come as they were written.
        let text = text.split("[[cases]]").next().unwrap();
        for order in ["fifo", "fairshare"] {
            for backfill in ["none", "easy", "conservative", "predict"] {
                let mut source = ScenarioSource::new("lab", text);
                source.skips_policy = true;
                source.set(&format!("scheduler.order={order}")).unwrap();
                source.set(&format!("scheduler.backfill={backfill}")).unwrap();
                let (faults, reservations) = disagreements(&source);
                let title = text.lines().next().unwrap();
                all.extend(
                    faults.iter().map(|text| format!("{title}, {order}, {backfill}: {text}")),
                );
                seen += reservations;
            }
        }
    }
    assert!(all.is_empty(), "{}", all.join("\n"));
    assert!(seen > 100, "{seen}");
}

#[test]
fn why_agrees_with_its_blockers_and_the_drawing_in_the_example_and_the_lessons() {
    let lessons = std::fs::read_dir(format!("{WEB}/lessons")).unwrap();
    let files = lessons.map(|entry| entry.unwrap().path());
    let files = files.chain([format!("{WEB}/site/welcome.toml").into()]);
    check_under_each_scheduler(files.map(|file| std::fs::read_to_string(file).unwrap()));
}

#[test]
fn why_agrees_with_its_blockers_and_the_drawing_in_made_up_labs() {
    let generate = |name: &&str| name.parse::<Preset>().unwrap().generate(1, 30).unwrap();
    check_under_each_scheduler(Preset::WORDS.iter().map(generate));
}

#[test]
fn why_names_the_reserved_node_and_the_preempted_job_that_comes_back_first() {
    let text = std::fs::read_to_string(format!("{WEB}/site/welcome.toml")).unwrap();
    let scenario = Scenario::read(&ScenarioSource::new("lab", &text)).unwrap();
    let why = Playback::new(scenario.run(|_, _| {})).why(JobId(8), Time(3 * 3_600_000)).unwrap();
    for part in [
        "desk, where it has reserved room, has 0 free",
        "Room on desk is reserved for it in 2h, but job 3 comes back to the queue before then.",
        "It should start in 2h10m",
    ] {
        assert!(why.text.contains(part), "{}", why.text);
    }
}
