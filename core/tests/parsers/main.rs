//! The parsers of what Slurm's users write, of traces and of a policy's cases.

mod checks;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rota_core::config::Source;
use rota_core::hostlist::{MAX_HOSTS, expand as expand_hosts};
use rota_core::job::ArraySpec;
use rota_core::policy;
use rota_core::sim::{TraceOptions, Workload};
use rota_core::slurm::*;

fn seeded() -> ProptestConfig {
    let scale: u32 = std::env::var("ROTA_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    ProptestConfig {
        cases: 500 * scale,
        rng_seed: RngSeed::Fixed(7682),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn directive() -> impl Strategy<Value = String> {
    let options = [
        "-N",
        "-n",
        "-c",
        "-G ",
        "--ntasks-per-node=",
        "--gpus-per-task=",
        "--cpus-per-gpu ",
        "--ntasks-per-gpu=",
        "--mem-per-cpu=",
        "--mem=",
        "--gres=gpu:",
        "--gres=shard:",
        "--array=",
        "-t",
        "-w a",
        "--exclusive -J",
    ];
    let value = prop_oneof![8 => "[0-4]", 1 => Just(u32::MAX.to_string()), 1 => "[-\"'#\\\\=:,% a1é–]{0,6}"];
    (select(options.to_vec()), value)
        .prop_map(|(option, value)| format!("#SBATCH {option}{value}\n"))
}

/// The files of a folder of `seeds`, which the fuzzer also starts from.
fn seeds(folder: &str) -> Vec<String> {
    let files =
        std::fs::read_dir(format!("{}/tests/parsers/seeds/{folder}", env!("CARGO_MANIFEST_DIR")));
    let mut texts: Vec<String> =
        files.unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    texts.sort();
    texts
}

/// A seed in which some numbers have given way to odd ones.
fn spoilt(folder: &str) -> impl Strategy<Value = String> + use<> {
    let odd = select(vec![
        "",
        "0",
        "-1",
        "1e308",
        "é",
        "\"",
        "\n",
        "99999",
        "4294967295",
        "9223372036854775807",
        "18446744073709551615",
        "18446744073709551",
    ]);
    (select(seeds(folder)), vec((any::<prop::sample::Index>(), odd), 0..4)).prop_map(
        |(text, changes)| {
            let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            let mut runs: Vec<&[u8]> = runs.collect();
            let numbers: Vec<usize> =
                (0..runs.len()).filter(|&at| runs[at][0].is_ascii_digit()).collect();
            changes.iter().for_each(|(at, odd)| runs[*at.get(&numbers)] = odd.as_bytes());
            String::from_utf8(runs.concat()).unwrap()
        },
    )
}

#[test]
fn the_seeds_are_sound() {
    for text in seeds("traces") {
        Workload::read("trace", &text, &TraceOptions::default()).unwrap();
    }
    for text in seeds("cases") {
        policy::Cases::read(&Source::new("cases", &text)).unwrap();
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn traces(text in spoilt("traces")) {
        checks::traces(&text);
    }

    #[test]
    fn cases(text in spoilt("cases")) {
        checks::cases(&text);
    }

    #[test]
    fn directives(lines in vec(directive(), 0..5)) {
        checks::directives(&lines.concat());
    }

    #[test]
    fn a_quoted_value_arrives_whole(name in "[ -!#-\\[\\]-~é]{1,20}", form in select(vec!["-J ", "--job-name=", "--job-n "])) {
        let found = read_directives(&format!("#!/bin/sh\r\n\r\n#SBATCH\t{form}\"{name}\" # why\r\n"), true).unwrap();
        prop_assert_eq!(found.options, [("job-name", name)]);
    }

    #[test]
    fn hosts(list in "([ab]{0,2}(\\[[0-9]{1,3}(-[0-9]{1,3})?(,[0-9]{1,2})?\\]|[0-9]{0,3}){1,2},){0,3}[a0\\[\\],-]{1,3}") {
        checks::hosts(&list);
    }

    #[test]
    fn arrays(text in "([0-9]{1,2}(-[0-9]{1,3}(:[0-9])?)?,){0,3}[0-9]{1,11}(%[0-9])?") {
        checks::arrays(&text);
    }

    #[test]
    fn times(text in "([0-9]{1,5}-)?[0-9]{1,20}(:[0-9]{1,2}){0,3}|([0-9.]{1,4}[dhms]){1,3}") {
        checks::times(&text);
    }

    #[test]
    fn sizes(text in "((gpu|vram|gpumem|shard|gres:gres|x)(:[a-z])?:)?[0-9]{1,14}(\\.[0-9]{1,3})?[kKmMgGtT]?(i?[bB])?") {
        checks::sizes(&text);
    }

    #[test]
    fn formats(text in "([%,: .-]{1,2}[0-9]{0,5}[a-zé]{0,3}){0,5}") {
        checks::formats(&text);
    }
}

#[test]
fn lists_past_the_limits_are_refused_before_they_are_expanded() {
    assert_eq!(expand_hosts("a[1-10000]").unwrap().len(), MAX_HOSTS);
    for list in ["a[0-10000]", "a[1-4000000000]", "[1-9999][1-9999][1-9999]"] {
        assert!(expand_hosts(list).unwrap_err().contains("more than 10000 hosts"));
    }
    for array in ["0-1000000", "0-4294967295", &"0-999999,".repeat(5000)] {
        assert!(array.parse::<ArraySpec>().unwrap_err().contains("at most 1000000 tasks"));
    }
}

#[test]
fn a_directive_that_is_ignored_is_named() {
    let found = read_directives(
        "#!/bin/sh\n #SBATCH -c2\n# SBATCH -c3\n##SBATCH -c4\n#SBATCH -c1\ntrue\n#SBATCH -c5\n",
        true,
    )
    .unwrap();
    assert_eq!(found.options, [("cpus-per-task", "1".to_owned())]);
    let lines =
        found.warnings.iter().map(|warning| warning.split(' ').nth(4).unwrap()).collect::<Vec<_>>();
    assert_eq!(lines, ["3", "7", "2"]);
    assert!(
        read_directives("#SBATCH –gres=gpu:1", true).unwrap_err().to_string().contains("en dash")
    );
}
