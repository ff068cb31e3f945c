use rota_core::command::Caller;
use rota_core::config::{Config, Source};
use rota_core::explain;
use rota_core::forward::sbatch_options;
use rota_core::job::JobOptions;
use rota_core::state::{Context, MemoryArchive, State};
use rota_core::units::Time;

use crate::*;

const CAMPUS: &str = r#"[partitions.campus.forward]
via = ["ssh", "campus"]
options = ["-p", "gpu"]
wait = "1h"
folders = { "/home/%u" = "~", "/home/%u/data/" = "/scratch/%u" }
gpus = [{ vram = "80G", feature = "h100" }, { vram = "48G", feature = "l40" }, { vram = "16G", type = "v100" }]
"#;

fn options_there(options: JobOptions) -> Result<String, String> {
    let mut state = State::new(Config::read(&Source::new("rota.toml", CAMPUS)).unwrap());
    let cx = Context { now: Time(0), archive: &MemoryArchive::default() };
    let options = JobOptions { partition: Some("campus".into()), ..options };
    let id = state
        .submit(cx, &Caller::local("ann".into(), false), &options, explain::why_not_now)
        .map_err(|why| why.to_string())?
        .id;
    Ok(sbatch_options(
        state.config().forward("campus").unwrap(),
        &state.live_job(id).unwrap().spec,
    )?
    .join(" "))
}

#[test]
fn licences_a_preference_and_a_least_time_go_under_their_own_names() {
    let mut given = rota_core::slurm::Given::new(rota_core::job::SubmitCommand::Sbatch);
    let options = [("licenses", "matlab:2"), ("prefer", "fast"), ("time-min", "10")];
    given.take(options.map(|(name, value)| (name, value.into())));
    let there = options_there(given.job_options(|_| unreachable!()).unwrap()).unwrap();
    let is_sent = |(name, value): &(&str, &str)| there.contains(&format!("--{name}={value}"));
    assert!(options.iter().all(is_sent) && !there.contains("--gres"), "{there}");
}

#[test]
fn gpu_memory_becomes_a_type_or_features() {
    let asking =
        |vram: &str| options_there(JobOptions { vram: vram.parse().ok(), ..JobOptions::default() });
    assert_eq!(asking("12G").unwrap(), "-p gpu --job-name=job --nodes=1 --gres=gpu:v100:1");
    assert!(asking("24G").unwrap().ends_with("--gres=gpu:1 --constraint=l40|h100"));
    assert!(asking("96G").unwrap_err().contains("there is no GPU with 96G, only v100 with 16G"));
    assert!(
        options_there(JobOptions { nodes: Some(2), ..JobOptions::default() })
            .unwrap_err()
            .contains("srun")
    );
}

#[test]
fn folders_map_by_their_longest_whole_prefix() {
    let config = Config::read(&Source::new("rota.toml", CAMPUS)).unwrap();
    for (here, there) in
        [("/home/ann", "~"), ("/home/ann/data/x", "/scratch/ann/x"), ("/home/anna", "/home/anna")]
    {
        assert_eq!(
            config.forward("campus").unwrap().path_there("ann", here.as_bytes()),
            there.as_bytes()
        );
    }
}

#[test]
fn a_job_leaves_only_if_it_would_wait_too_long_and_only_if_it_names_the_partition() {
    check(
        &format!("{FOUR}\n{CAMPUS}"),
        r#"{ gpus = 4, time = "30m", expect = { start = "0s" } },
           { gpus = 4, time = "2h", partition = "campus,default", expect = { start = "30m" } },
           { gpus = 4, time = "2h", partition = "default,campus", expect = { start = "0s" } },
           { gpus = 8, time = "2h", partition = "default,campus", expect = { start = "0s" } },
           { gpus = 4, time = "2h", expect = { start = "2h30m" } }"#,
    );
}

#[test]
fn a_job_stays_if_the_one_in_its_way_leaves() {
    let report = check(
        &format!("{FOUR}\n{CAMPUS}"),
        r#"{ gpus = 2, time = "5h" }, { gpus = 4, time = "9h", partition = "default,campus" },
           { gpus = 2, time = "9h", partition = "default,campus", expect = { start = "0s" } }"#,
    );
    assert_eq!(report.to_json().matches("campus/remote").count(), 1);
}

#[test]
fn throttles_singletons_and_the_partitions_limits_hold_there_and_the_labs_cap_does_not() {
    let rules = format!(
        "{FOUR}\nlimits.per_user.gpus = 1\n[partitions.campus]\nlimits.per_user.gpus = 6\n{CAMPUS}"
    );
    check(
        &rules,
        r#"{ user = "a", gpus = 3, runs = "1h", partition = "campus", count = 3, expect = { start = ["0s", "0s", "1h"] } },
           { user = "b", runs = "1h", partition = "campus", array = "0-2%2", expect = { start = ["0s", "0s", "1h"] } },
           { user = "c", runs = "1h", partition = "campus", array = "0-1", dependency = "singleton", expect = { start = ["0s", "1h"] } },
           { gpus = 7, runs = "1h", partition = "campus", expect = { refused = true } }"#,
    );
}

#[test]
fn settings_that_could_not_work_are_refused_at_their_line() {
    for setting in [
        "via = []",
        "via = ['ssh campus']",
        "via = ['x'], options = ['-p gpu']",
        "via = ['x'], options = ['-M', 'other']",
        "via = ['x'], folders.a = '/b'",
    ] {
        let error = Config::read(&Source::new(
            "rota.toml",
            &format!("[partitions.campus]\nforward = {{ {setting} }}"),
        ))
        .unwrap_err();
        assert_eq!(error.line(), Some(2), "{setting}");
    }
}

#[test]
fn a_job_that_fails_on_the_other_cluster_is_sent_again_for_its_retry() {
    use rota_core::forecast::departures;
    use rota_core::job::{JobState, RemoteJobInfo, RemoteStatus};

    let mut state = State::new(Config::read(&Source::new("rota.toml", CAMPUS)).unwrap());
    let archive = &MemoryArchive::default();
    let partition = Some("campus".into());
    let options = JobOptions { partition, retries: Some(1), ..JobOptions::default() };
    let (start, ann) = (Context { now: Time(0), archive }, Caller::local("ann".into(), false));
    let id = state.submit(start, &ann, &options, explain::why_not_now).unwrap().id;
    for (now, then) in [(Time(0), JobState::Pending), (Time(2000), JobState::Failed)] {
        let cx = Context { now, archive };
        state.schedule(cx);
        state.send(cx, &departures(&state, cx)[0]);
        let seen = RemoteJobInfo {
            id: now.0,
            state: JobState::Failed,
            reason: None,
            nodes: "n1".into(),
            start: None,
            end: None,
            exit_code: Some(1),
            by_signal: None,
        };
        state.apply_remote_status(cx, id, now, RemoteStatus::Seen(seen));
        assert_eq!(state.representative(cx, id.into()).unwrap().state(), then);
        assert_eq!(departures(&state, cx), []);
    }
}
