//! How long Rota keeps a person or a card waiting, beside what a bare process costs in the same
//! run. A job is `date`, so it reads the clock itself. Every commit is synced.

use std::time::{SystemTime, UNIX_EPOCH};

use rota_tests::cards::CARDS;
use rota_tests::measure::{summary, time_ms};
use rota_tests::{Lab, WORKSTATION};

const SAMPLES: usize = 200;

fn now_ms() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() * 1e3
}

fn stamps_ms(text: &str) -> Vec<f64> {
    text.lines().map(|line| line.parse::<f64>().unwrap() * 1e3).collect()
}

/// Only one card has 40G. From one job's stamp to the next is the gap and one whole `date`.
fn gaps_ms(lab: &Lab) -> Vec<f64> {
    let array =
        lab.submit(&format!("--vram 40G --array 0-{SAMPLES} --output stamps -- date +%s.%N"));
    lab.ok(&format!("wait {array}"));
    stamps_ms(&lab.read("stamps")).windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn main() {
    let lab = Lab::with(WORKSTATION);
    let floor: Vec<f64> =
        (0..SAMPLES).map(|_| time_ms(&mut lab.command_of("date", "+%s.%N"))).collect();

    let (mut submit, mut to_start) = (Vec::new(), Vec::new());
    for job in 1..=SAMPLES {
        let asked = now_ms();
        submit.push(time_ms(&mut lab.command("submit --vram 40G --output stamp -- date +%s.%N")));
        lab.ok(&format!("wait {job}"));
        to_start.push(stamps_ms(&lab.read("stamp"))[0] - asked);
    }

    let gaps = gaps_ms(&lab);
    let slow = Lab::on(&format!("{CARDS}delay init 1500\n"), "");
    let slow_gaps = gaps_ms(&slow);
    let ratio = summary(slow_gaps.clone()).0 / summary(gaps.clone()).0;

    let unit = summary(floor.clone()).0;
    println!(
        "{:<30}{:>10}{:>10}{:>18}",
        format!("{SAMPLES} samples each"),
        "median",
        "p95",
        "x a bare process"
    );
    for (name, samples) in [
        ("a bare process (date)", floor),
        ("submit", submit),
        ("submit to start", to_start),
        ("gap between jobs on a card", gaps),
        ("gap, with a slow driver", slow_gaps),
    ] {
        let (median, p95) = summary(samples);
        println!("{name:<30}{median:>7.1} ms{p95:>7.1} ms{:>18.1}", median / unit);
    }
    println!("With a driver that takes 1.5 s to start, the gap is {ratio:.2} times as long.");
}
