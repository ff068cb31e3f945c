//! How much of openb's GPU capacity `pack` allocates, by the protocol of Weng et al. (USENIX ATC
//! 2023). Each seed is a plain scenario. Numbers as arguments choose the seeds, and `--print` writes
//! their scenarios out for `rota sim`.

use std::fmt::Write;
use std::fs::read_to_string;

const TRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/traces/openb");

/// Each card has this many M, so that a thousandth of a card is 1M.
const CARD: u64 = 1000;

/// Of each row, the columns of numbers that follow the name.
fn table(name: &str, columns: usize) -> Option<Vec<Vec<u64>>> {
    let text = read_to_string(format!("{TRACE}/{name}.csv")).ok()?;
    let row = |line: &str| {
        line.split(',').skip(1).take(columns).map(|cell| cell.parse().unwrap_or(0)).collect()
    };
    Some(text.lines().skip(1).map(row).collect())
}

/// The pods shuffled, and then more drawn until they ask for 130% of the capacity.
fn arrivals(pods: &[Vec<u64>], capacity: u64, mut seed: u64) -> Vec<&Vec<u64>> {
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % bound
    };
    let mut line: Vec<_> = pods.iter().collect();
    for at in 1..line.len() {
        line.swap(at, below(at + 1));
    }
    let mut demand: u64 = pods.iter().map(|pod| pod[2] * pod[3]).sum();
    while demand * 10 < capacity * 13 {
        let pod = &pods[below(pods.len())];
        demand += pod[2] * pod[3];
        line.push(pod);
    }
    line
}

fn scenario(nodes: &[Vec<u64>], pods: &[&Vec<u64>]) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for (nth, node) in nodes.iter().enumerate() {
        let (cpus, mem, count) = (node[0] / 1000, node[1], node[2]);
        writeln!(text, "[nodes.n{nth}]\ncpus = {cpus}\nmem = '{mem}M'")?;
        writeln!(text, "gpus = [{{ type = 'gpu', vram = '{CARD}M', count = {count} }}]")?;
    }
    for pod in pods {
        let (cpus, mem, gpus, part) = (pod[0].div_ceil(1000), pod[1].max(1), pod[2], pod[3]);
        writeln!(
            text,
            "[[jobs]]\nimmediate = true\nruns = '1h'\ncpus = {cpus}\nmem = '{mem}M'\ngpus = {gpus}"
        )?;
        if gpus > 0 && part < CARD {
            writeln!(text, "share = true\nvram = '{part}M'")?;
        }
    }
    Ok(text)
}

fn allocated(scenario: &str) -> u64 {
    let report: serde_json::Value =
        serde_json::from_str(&rota_core::simulate(scenario).unwrap()).unwrap();
    let requests = report["jobs"].as_array().unwrap().iter().map(|job| &job["request"]);
    requests
        .map(|asked| asked["gpus"].as_u64().unwrap() * asked["vram_mib"].as_u64().unwrap_or(CARD))
        .sum()
}

fn main() {
    let (Some(nodes), Some(pods)) =
        (table("openb_node_list_gpu_node", 3), table("openb_pod_list_default", 4))
    else {
        return eprintln!("skipped: this needs the openb trace");
    };
    let chosen: Vec<u64> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    let seeds = if chosen.is_empty() { (1..=10).collect() } else { chosen };
    let capacity: u64 = nodes.iter().map(|node| node[2] * CARD).sum();
    let texts =
        seeds.iter().map(|&seed| scenario(&nodes, &arrivals(&pods, capacity, seed)).unwrap());
    if std::env::args().any(|word| word == "--print") {
        for text in texts {
            print!("{text}");
        }
        return;
    }
    let mut sum = 0.0;
    for (seed, text) in seeds.iter().zip(texts) {
        let percent = 100.0 * allocated(&text) as f64 / capacity as f64;
        println!("openb, seed {seed}: {percent:.2}% of the GPUs allocated");
        sum += percent;
    }
    println!("openb, mean: {:.2}%", sum / seeds.len() as f64);
}
