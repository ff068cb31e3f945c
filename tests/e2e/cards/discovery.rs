//! Finding NVIDIA cards, choosing among them, and the variables that give a job its own.

use rota_tests::cards::*;
use rota_tests::*;

#[test]
fn cards_are_found_in_pci_order_on_new_and_old_drivers() {
    for flags in [&[][..], &["-DOLD_DRIVER"]] {
        let lab = Lab::idle_on(CARDS, "", flags).started();
        assert_eq!(lab.column("type"), ["t4", "v100s", "a100"]);
        assert_eq!(lab.column("vram_mib"), [15109, 32510, 40536]);
        assert_eq!(lab.column("pci"), ["0000:3b:00.0", "0000:5e:00.0", "0000:af:00.0"]);
        assert_eq!(lab.json("nodes")[0]["simulated"], false);
    }
}

#[test]
fn field_case_1_gpu_memory_picks_the_card_and_host_memory_does_not() {
    let lab = Lab::on(CARDS, "");
    assert_eq!(lab.ok("run --vram 38G :: echo $ROTA_GPU_UUIDS"), "GPU-a100\n");
    assert_eq!(lab.ok("run --vram 10GB :: echo $ROTA_GPU_UUIDS"), "GPU-t4\n");
    lab.run("run --vram 90G -- true").fails(1, "the largest is ws1:2 (a100), with 40G");

    let lab = Lab::workstation();
    let output = lab.run("run --gpus 1 --mem-per-gpu 38000M :: echo $ROTA_GPUS");
    assert!(
        output.err.contains("host memory") && output.err.contains("--vram 38000M"),
        "{}",
        output.err
    );
    assert_eq!((&*output.out, &lab.show(1)["request"]["mem_mib"]), ("1\n", &json!(38000)));
    assert_eq!(lab.run("run --gpus 1 --mem-per-gpu 2G -- true").err, "");
}

#[test]
fn field_case_13_the_mask_resolves_to_the_allocated_cards() {
    let lab = Lab::on(CARDS, "");
    let mut run = lab.command("run --gpus 2 --vram 20G :: echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES $ROTA_GPU_UUIDS $ROTA_GPU_PCI_IDS");
    run.env("CUDA_DEVICE_ORDER", "FASTEST_FIRST").env("CUDA_VISIBLE_DEVICES", "0");
    assert_eq!(
        Output::of(&mut run).ok(),
        "PCI_BUS_ID 1,2 GPU-v100,GPU-a100 0000:5e:00.0,0000:af:00.0\n"
    );
}

#[test]
fn field_case_17_a_job_without_a_gpu_sees_none() {
    let masks = [
        ("CUDA_VISIBLE_DEVICES", ""),
        ("ROCR_VISIBLE_DEVICES", ""),
        ("HIP_VISIBLE_DEVICES", ""),
        ("GPU_DEVICE_ORDINAL", ""),
        ("ZE_AFFINITY_MASK", "-1"),
        ("NVIDIA_VISIBLE_DEVICES", "void"),
        ("ROTA_GPUS", ""),
    ];
    let lab = Lab::workstation();
    let seen =
        Output::of(lab.command("run -- env").envs(masks.map(|(name, _)| (name, "0,1")))).ok();
    for (name, value) in masks {
        assert!(seen.lines().any(|line| line == format!("{name}={value}")), "{name}");
    }
}

#[test]
fn field_case_23_the_next_job_waits_for_the_memory() {
    let lab = Lab::on(CARDS, "");
    let first = lab.gated("--vram 40G", "gate");
    lab.at_gate("gate");
    lab.write("cards", CARDS.replace("40536 0", "40536 30000"));
    let next = lab.submit("--vram 40G -- true");
    lab.ok(&format!("cancel {first}"));
    lab.await_state(first, "cancelled");
    assert_eq!(lab.column("state"), ["free", "free", "unhealthy"]);
    assert!(lab.ok(&format!("why {next}")).contains("29.2G is still"));
    lab.ok("run --vram 16G -- true");
    lab.write("cards", CARDS);
    lab.ok(&format!("wait {next}"));
}

#[test]
fn field_case_30_without_a_driver_cpu_jobs_run_and_the_cause_is_named() {
    for (status, cause) in [("9", "driver is not loaded"), ("18", "reboot"), ("0", "no cards")] {
        let lab = Lab::on(status, "");
        assert!(lab.run("gpus").err.contains(cause));
        lab.run("run --gpus 1 -- true").fails(1, cause);
        lab.ok("run -- true");
        lab.write("cards", CARDS);
        lab.ok("config reload");
        lab.ok("run --gpus 1 -- true");
    }
}

#[test]
fn field_case_30_typed_memory_above_the_real_drains_nothing() {
    let real = Lab::with("").json("nodes")[0]["mem_mib"].as_u64().unwrap();
    let lab = Lab::with(&format!("[nodes.ws1]\nmem = \"{}M\"", real * 101 / 100));
    let node = &lab.json("nodes")[0];
    assert_eq!((&node["state"], &node["mem_mib"]), (&json!("up"), &json!(real)));
    lab.ok("run --mem 100M -- true");
}

#[test]
fn an_excluded_card_keeps_its_index_and_a_lost_one_does_not() {
    let lab = Lab::on(CARDS, "[nodes.ws1]\nexclude_gpus = [0]");
    assert_eq!(
        lab.ok("run --gpus 1 :: echo $CUDA_VISIBLE_DEVICES $ROTA_GPU_UUIDS"),
        "1 GPU-v100\n"
    );
    let lab = Lab::on(&CARDS.replace("0 00000000:3B", "15 00000000:3B"), "");
    assert_eq!(
        lab.ok("run --gpus 1 :: echo $CUDA_VISIBLE_DEVICES $ROTA_GPU_UUIDS"),
        "0 GPU-v100\n"
    );
}

#[test]
fn field_case_5_an_excluded_card_is_never_given_and_an_owned_one_last() {
    let rules = "nodes.ws1.exclude_gpus = 'GPU-0'\naccounts.optics.users = 'bo'\nowners = [{ account = 'optics', node = 'ws1', gpus = [1] }]";
    let lab = Lab::on(&equal_cards(3), rules);
    let jobs = ["a", "b", "c"].map(|gate| lab.gated("--gpus 1", gate));
    lab.at_gate("b");
    assert_eq!(
        jobs.map(|job| lab.show(job)["runs"][0]["gpus"][0].clone()),
        [json!("ws1:2"), json!("ws1:1"), Value::Null]
    );
}

#[test]
fn field_case_16_slices_are_cards_and_whole_cards_keep_their_numbers() {
    let slices = "0 00000000:AF:00.0 MIG-big 19968 0 NVIDIA A100 MIG 3g.20gb\n0 00000000:AF:00.0 MIG-small 4864 0 NVIDIA A100 MIG 1g.5gb\n";
    let lab = Lab::on(&format!("{CARDS}{slices}"), "");
    assert_eq!(lab.column("uuid"), ["GPU-t4", "GPU-v100", "MIG-big", "MIG-small"]);
    assert_eq!(lab.column("type")[3], "a100_1g.5gb");
    let mask = |options| lab.ok(&format!("run {options} :: echo $CUDA_VISIBLE_DEVICES"));
    assert_eq!(
        [mask("--vram 4G"), mask("--vram 18G"), mask("--vram 30G"), mask("--gpus 2")],
        ["MIG-small\n", "MIG-big\n", "1\n", "0,1\n"]
    );
    lab.run("run --vram 40G -- true").fails(1, "largest");
}

#[test]
fn field_case_31_a_card_without_a_memory_figure_takes_the_hosts() {
    let lab = Lab::on("0\n0 0000000F:01:00.0 GPU-gb10 0 0 NVIDIA GB10\n", "");
    let memory = || lab.json("nodes")[0]["mem_free_mib"].as_u64().unwrap();
    let before = memory();
    assert_eq!(lab.column("vram_mib"), [before]);
    lab.gated("--vram 1G", "gate");
    lab.at_gate("gate");
    assert_eq!(memory(), before - 1024);
}

#[test]
fn the_best_connected_cards_are_given_and_a_linked_pair_is_kept_whole() {
    let lab =
        Lab::on(&(equal_cards(5) + "link GPU-0 GPU-3\nlink GPU-3 GPU-0\nswitch GPU-2 GPU-4\n"), "");
    assert_eq!(lab.ok("run --gpus 1 :: echo $ROTA_GPUS"), "1\n");
    let jobs = ["a", "b"].map(|gate| lab.gated("--gpus 2", gate));
    lab.at_gate("b");
    assert_eq!(
        jobs.map(|job| lab.show(job)["runs"][0]["gpus"].clone()),
        [json!(["ws1:0", "ws1:3"]), json!(["ws1:2", "ws1:4"])]
    );
}
