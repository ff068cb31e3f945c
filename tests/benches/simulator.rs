//! How the simulator's time grows with its jobs, and its replay of KTH-SP2 beside a reference in Python.

use rota_tests::measure::{summary, time_ms};
use rota_tests::workloads::scenario_with_rules;
use rota_tests::{Lab, checkout, has};

const ONE_EASY_RUN: &str = "import sys, time, easy_ref
began = time.perf_counter()
easy_ref.simulate(*easy_ref.load(sys.argv[1]), 'EASY', True)
print((time.perf_counter() - began) * 1000)";

fn main() {
    let lab = Lab::idle("");
    let median = |line: &str| summary((0..3).map(|_| time_ms(&mut lab.command(line))).collect()).0;
    for preset in ["lab", "sweeps"] {
        let [few, many] =
            [10_000, 100_000].map(|jobs| median(&format!("sim --generate {preset} --jobs {jobs}")));
        println!(
            "{preset}: 10,000 jobs in {few:.0} ms, 100,000 in {many:.0} ms: {:.1} times",
            many / few
        );
    }
    for (name, gap) in [("all at once", 0), ("one every two minutes", 120)] {
        let [few, many] = [1000, 10_000].map(|jobs| {
            lab.write("rules.toml", scenario_with_rules(jobs, gap));
            median("sim rules.toml")
        });
        println!(
            "the lab with rules, {name}: 1,000 jobs in {few:.0} ms, 10,000 in {many:.0} ms: {:.1} times",
            many / few
        );
    }
    let traces = checkout().join("../shared/traces");
    if has(traces.exists(), "the public traces") {
        let log = traces.join("swf/KTH-SP2-1996-2.swf.gz");
        let own = median(&format!(
            "sim --trace {} --set scheduler.order=fifo --set scheduler.backfill=easy",
            log.display()
        ));
        let reference = (0..3).map(|_| {
            rota_tests::Output::of(
                lab.command_of("python3", "-B -c")
                    .arg(ONE_EASY_RUN)
                    .arg(&log)
                    .env("PYTHONPATH", &traces),
            )
            .ok()
            .trim()
            .parse()
            .unwrap()
        });
        let reference = summary(reference.collect()).0;
        println!(
            "KTH-SP2: {own:.0} ms; easy_ref.py, reading the log and one EASY run: {reference:.0} ms, {:.2} times as long",
            reference / own
        );
    }
}
