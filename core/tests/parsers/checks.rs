//! What must hold of each parser for any text. The property tests and the fuzz targets both call these.

use rota_core::command::Caller;
use rota_core::config::{Config, Source};
use rota_core::explain;
use rota_core::hostlist::{MAX_HOSTS, compress as compress_hosts, expand as expand_hosts};
use rota_core::job::{ArraySpec, GresList, Job, MAX_TASKS, SubmitCommand};
use rota_core::sim::{ScenarioSource, TraceOptions, Workload};
use rota_core::slurm::*;
use rota_core::state::{Context, Counters, MemoryArchive, State};
use rota_core::units::{Mib, Span, Time, TimeLimit};
use rota_core::{policy, slurm};

/// A script gives options or a fault, and the options give a job or a refusal.
pub fn directives(script: &str) {
    let Ok(found) = read_directives(script, true) else { return };
    let mut given = slurm::Given::new(SubmitCommand::Sbatch);
    given.take(found.options);
    let Ok(options) = given.vet().and_then(|_| given.job_options(|text| text.parse())) else {
        return;
    };
    let rules =
        "nodes.'a[1-3]' = { simulated = true, gpus = [{ type = 'x', vram = '24G', count = 2 }] }";
    let mut state = State::restore(
        Config::read(&Source::new("rules", rules)).unwrap(),
        Counters::default(),
        Vec::new(),
        [],
    );
    state.all_nodes_up();
    let cx = Context { now: Time(0), archive: &MemoryArchive::default() };
    let accepted =
        state.submit(cx, &Caller::local("ann".into(), false), &options, explain::why_not_now);
    assert_eq!(accepted.is_ok(), state.live_jobs().next().is_some());
    assert!(state.live_jobs().all(Job::is_sound));
}

pub fn hosts(list: &str) {
    let Ok(names) = expand_hosts(list) else { return };
    assert!(names.len() <= MAX_HOSTS);
    assert_eq!(expand_hosts(&compress_hosts(&names)), Ok(names));
}

pub fn arrays(text: &str) {
    let Ok(array) = text.parse::<ArraySpec>() else { return };
    assert!(
        array.indices().count() <= MAX_TASKS as usize && array.indices().is_sorted_by(|a, b| a < b)
    );
    assert!(array.to_string().parse::<ArraySpec>().unwrap().indices().eq(array.indices()));
}

pub fn times(text: &str) {
    let Ok(TimeLimit(Some(span))) = parse_time(text) else { return };
    assert_eq!(span.to_string().parse(), Ok(span));
    for shown in [short_span(span), long_span(span)] {
        assert_eq!(shown.parse::<Span>().map(Span::secs), Ok(span.secs()));
    }
}

pub fn sizes(text: &str) {
    if let Ok(size) = text.parse::<Mib>() {
        assert_eq!([exact_size(size).parse(), tres_size(size).parse()], [Ok(size), Ok(size)]);
    }
    if let Ok(gres) = text.parse::<GresList>() {
        assert_eq!(gres.to_string().parse(), Ok(gres));
    }
}

pub fn formats(text: &str) {
    let all = [Column::by_letters(text), Column::by_names(text), Column::for_accounting(text)];
    for column in all.iter().flatten().flatten() {
        let expected = if column.width == 0 { text.chars().count() } else { column.width };
        assert_eq!(
            [false, true].map(|marks| {
                let mut line = String::new();
                column.fit(text, marks, &mut line);
                line.chars().count()
            }),
            [expected; 2]
        );
    }
}

/// A trace gives a fault or a workload, with nodes or without, and a small one runs to its end.
pub fn traces(text: &str) {
    for rules in ["", "nodes.a = { cpus = 16, gpus = [{ type = 'a', vram = '24G', count = 2 }] }"] {
        let Ok(workload) = Workload::read("trace", text, &TraceOptions::default()) else { return };
        let Ok(trace) = workload.under(&ScenarioSource::new("rules", rules), None) else {
            continue;
        };
        if trace.scenario.size() <= 50 {
            let report = trace.scenario.run(|_, _| {}).report();
            assert!(report.jobs.len() as u64 <= trace.scenario.size());
            assert!(trace.to_toml(rules).starts_with("title"));
        }
    }
}

/// A file of cases gives a fault, or a lab to try them in.
pub fn cases(text: &str) {
    match policy::Cases::read(&Source::new("cases", text)) {
        Ok(cases) => assert!(cases.idle_lab().live_jobs().next().is_none()),
        Err(fault) => assert!(fault.to_string().contains("cases"), "{fault}"),
    }
}
