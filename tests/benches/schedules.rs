//! How long jobs wait under the default settings, mostly where nobody gives a time limit.

use rota_tests::workloads::*;
use rota_tests::{Lab, Output, checkout, has};

fn main() {
    let (lab, traces) = (Lab::idle(""), checkout().join("../shared/traces"));
    let hours = |seconds: u64| seconds as f64 / HOUR as f64;
    if has(traces.exists(), "the public traces") {
        let log = traces.join("swf/KTH-SP2-1996-2.swf.gz");
        let script = traces.join("without_limits.py");
        Output::of(lab.command_of("python3", "-B").arg(script).arg(&log).arg("kth")).ok();
        let with_limits = format!("--trace {}", log.display());
        for (name, options) in
            [("without", "--config kth.toml --trace kth.csv"), ("with", &with_limits)]
        {
            let metrics = &lab.json(&format!("sim {options}"))["metrics"];
            let figure = |key: &str| metrics[key].as_f64().unwrap();
            println!(
                "KTH-SP2 {name} limits: mean wait {:.2} h, longest {:.1} days, mean bounded slowdown {:.1}",
                figure("mean_wait") / HOUR as f64,
                figure("max_wait") / DAY as f64,
                figure("mean_bounded_slowdown")
            );
        }
    }
    let (quick, large) = behind_a_notebook();
    println!(
        "behind a notebook: ten-minute jobs wait {:.2} h; the large job starts {:.2} h after its end",
        hours(quick),
        hours(large)
    );
    println!(
        "in an endless stream: the large job waits at most {:.1} h",
        hours(in_an_endless_stream())
    );
    println!(
        "behind a week-old sweep: {} of its jobs start before a newcomer",
        ahead_of_a_newcomer()
    );
    println!(
        "under a cap: the large job waits {:.1} h for its user's small ones",
        hours(under_a_cap())
    );
}
