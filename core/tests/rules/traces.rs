//! Tables of jobs, as people save them.

use rota_core::sim::{DateOrder, Preset, Report, Scenario, ScenarioSource, TraceOptions, Workload};

const RULES: &str = "nodes.ws1 = { cpus = 16, gpus = [{ type = 'a', vram = '24G', count = 2 }] }";
const CLEAN: &str = "submit,duration,gpus,user
2026-01-30 09:00:00,3600,2,ann
2026-01-31 09:00:00,5400.5,1,bo
2026-01-31 09:10:00,60,2,ann
";

fn replay_with(text: &str, options: TraceOptions) -> Result<Report, String> {
    let trace = Workload::read("jobs", text, &options)?
        .under(&ScenarioSource::new("rules", RULES), None)?;
    Ok(Report { dropped: trace.dropped, ..trace.scenario.run(|_, _| {}).report() })
}

fn replay(text: &str) -> Result<Report, String> {
    replay_with(text, TraceOptions::default())
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let clean = replay(CLEAN).unwrap();
    assert_eq!(
        clean.jobs.iter().map(|job| job.runs[0].start).collect::<Vec<_>>(),
        [0, 86_400, 91_800]
    );
    let reordered = CLEAN.lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n");
    let quoted = CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\"")));
    let mut unsorted: Vec<&str> = CLEAN.lines().collect();
    unsorted[1..].reverse();
    for saved in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', "\n\n,,,\n"),
        CLEAN.replace("submit,duration,gpus,user", "Submit Time,Duration (s),Num GPUs,USER"),
        format!("Jobs of January, by user\n\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        CLEAN.replace("2026-01-30", "30/01/2026").replace("2026-01-31", "31/01/2026"),
        CLEAN.replace("2026-01-30", "1/30/26").replace("2026-01-31", "1/31/26"),
        CLEAN.replace(" 09", "T09"),
        reordered.collect(),
        quoted.collect(),
        unsorted.join("\n"),
    ] {
        assert_eq!(replay(&saved).as_ref(), Ok(&clean), "{saved}");
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    for (text, saying) in [
        (CLEAN.replace("duration", "colour"), "no column for the duration"),
        (CLEAN.replace("gpus", "size"), "no column for the number of GPUs"),
        (CLEAN.replace("3600", "soon"), "line 2: `soon` under duration"),
        (CLEAN.replace(",bo", ",bo,7"), "line 3: it has 5 cells"),
        (CLEAN.replace(",60,2", ",60,-2"), "line 4: `-2` under gpus"),
        (CLEAN.replace("01-31 09:10", "02-31 09:10"), "line 4"),
        ("submit,duration,gpus\n".into(), "holds no job"),
    ] {
        let error = replay(&text).unwrap_err();
        assert!(error.contains(saying), "{error}");
    }
}

#[test]
fn an_ambiguous_date_is_named_until_its_order_is_given() {
    let text = "submit,duration,gpus\n01/02/2026 09:00,60,1\n02/02/2026 09:00,60,1\n";
    assert!(
        replay(text).unwrap_err().contains("`01/02/2026 09:00` under submit is an ambiguous date")
    );
    let gap = |dates| {
        replay_with(text, TraceOptions { dates, ..TraceOptions::default() }).unwrap().jobs[1].submit
    };
    assert_eq!(
        [gap(Some(DateOrder::DayFirst)), gap(Some(DateOrder::MonthFirst))],
        [86_400, 31 * 86_400]
    );
}

#[test]
fn a_dump_of_sacct_gives_its_jobs_without_their_steps() {
    let report = replay(
        "JobID|JobName|User|Account|Submit|Start|End|Timelimit|AllocTRES|State
7|a|b|ann|optics|2026-01-30T09:00:00|2026-01-30T09:00:05|2026-01-30T10:00:05|1-00:00:00|cpu=4,gres/gpu:a100=2,gres/gpu=2,mem=16G,node=1|COMPLETED
7.batch|batch||optics|2026-01-30T09:00:05|2026-01-30T09:00:05|2026-01-30T10:00:05||cpu=4|COMPLETED
8|never|bo|optics|2026-01-30T09:01:00|None|2026-01-30T09:02:00|30:00||CANCELLED by 5
9_1|task|bo|optics|2026-01-30T09:30:00|2026-01-30T10:00:05|2026-01-30T10:10:05|30:00|cpu=1,gres/gpu=1|FAILED
",
    )
    .unwrap();
    let seen = report
        .jobs
        .iter()
        .map(|job| (&*job.name, &*job.account, job.request.gpus, job.time_limit, job.end));
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [
            ("a|b", "optics", 2, Some(86_400), Some(3600)),
            ("task", "optics", 1, Some(1800), Some(4200))
        ]
    );
    assert_eq!(report.dropped.unwrap().no_run_time, 1);
}

#[test]
fn a_trace_saved_as_a_scenario_gives_the_same_jobs() {
    let trace = Workload::read("jobs", CLEAN, &TraceOptions::default())
        .unwrap()
        .under(&ScenarioSource::default(), None)
        .unwrap();
    let saved = Scenario::read(&ScenarioSource::new("saved", &trace.to_toml(""))).unwrap();
    assert_eq!(saved.run(|_, _| {}).report(), trace.scenario.run(|_, _| {}).report());
}

#[test]
fn each_preset_makes_a_lab_that_queues_and_goes_by_its_seed() {
    for preset in Preset::WORDS.iter().map(|name| name.parse::<Preset>().unwrap()) {
        let text = preset.generate(3, 300).unwrap();
        assert!(
            text == preset.generate(3, 300).unwrap() && text != preset.generate(4, 300).unwrap()
        );
        let report =
            Scenario::read(&ScenarioSource::new("made", &text)).unwrap().run(|_, _| {}).report();
        assert!(
            report.metrics.jobs == 300
                && report.refused.is_empty()
                && report.metrics.mean_wait > 60.0,
            "{preset}"
        );
    }
}

#[test]
fn dates_in_two_columns_or_without_separators_keep_their_days() {
    for text in [
        "Submit Date,Submit Time,duration,gpus\n2027-01-13,09:00:00,60,1\n2027-01-14,06:00:00,60,1",
        "date,time,duration,gpus\n13.01.2027,09:00,60,1\n14.01.2027,06:00,60,1",
        "submit,duration,gpus\n20270113090000,60,1\n20270114060000,60,1",
        "submit,duration,gpus\n46400.375,60,1\n46401.25,60,1",
    ] {
        let job = &replay(text).unwrap().jobs[1];
        assert_eq!((job.submit, job.time_limit), (21 * 3600, None), "{text}");
    }
}

#[test]
fn a_doubtful_cell_or_heading_is_not_taken_for_a_duration() {
    let end = |text| replay(text).map(|report| report.jobs[0].end);
    assert_eq!(end("run,submit,start,end,gpus\n1,0,0,3600,1"), Ok(Some(3600)));
    assert_eq!(end("submit,duration (days),gpus\n0,2,1"), Ok(Some(172_800)));
    assert!(
        end("submit\tduration (h)\tgpus\n0\t1,250\t1")
            .unwrap_err()
            .contains("thousands or decimals")
    );
    assert!(end("submit,user,duration,gpus\n5,a,100").unwrap_err().contains("3 cells"));
}

#[test]
fn older_and_sparser_dumps_of_sacct_are_read_too() {
    for text in [
        "JobID|User|Submit|Elapsed|ReqCPUS|ReqGRES\n1|ann|2026-01-30T09:00:00|10:00|1|gpu:2\n1.batch||2026-01-30T09:00:00|10:00|1|gpu:2",
        "User|Submit|Elapsed|AllocTRES|AllocGRES\nann|2026-01-30T09:00:00|10:00|cpu=1,node=1|gpu:2\n|2026-01-30T09:00:00|10:00|cpu=1|",
    ] {
        assert_eq!(
            replay(text).unwrap().jobs.iter().map(|job| job.request.gpus).collect::<Vec<_>>(),
            [2],
            "{text}"
        );
    }
}

#[test]
fn a_limit_can_be_set_on_an_account_that_only_the_trace_names() {
    let jobs = Workload::read(
        "jobs",
        "submit,duration,gpus,account\n0,60,1,x\n0,60,1,x",
        &TraceOptions::default(),
    )
    .unwrap();
    let trace = jobs
        .under(
            &ScenarioSource::new("rules", &format!("{RULES}\naccounts.x.limits.total.gpus = 1")),
            None,
        )
        .unwrap();
    assert_eq!(trace.scenario.run(|_, _| {}).metrics().max_wait, 60);
}

#[test]
fn people_are_found_under_their_usual_headings_or_their_absence_is_said() {
    for heading in ["Owner", "Submitted by", "Person", "LOGIN", "Researcher", "E-mail"] {
        assert_eq!(replay(&CLEAN.replace("user", heading)), replay(CLEAN), "{heading}");
    }
    let notes = |text: &str| {
        let workload = Workload::read("jobs", text, &TraceOptions::default()).unwrap();
        workload.under(&ScenarioSource::new("rules", RULES), None).unwrap().notes.join("\n")
    };
    assert!(!notes(CLEAN).contains("one user"));
    for (text, saying) in [
        (CLEAN.replace("user", "Wer"), "one user's jobs; Wer went unread"),
        (CLEAN.replace("user", "Project"), "each Project counts as one user"),
        (CLEAN.replace(",bo", ","), "user is empty in 1 row"),
    ] {
        assert!(notes(&text).contains(saying), "{}", notes(&text));
    }
}
