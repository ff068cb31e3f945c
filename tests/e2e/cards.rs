//! Discovery, through a stand-in NVML library, and the variables that give a job its cards.

use rota_tests::*;

/// NVML lists the fast card first, and the slow one is first on the bus.
const CARDS: &str = "0
0 00000000:AF:00.0 GPU-a100 40536 0 NVIDIA A100-PCIE-40GB
0 00000000:3B:00.0 GPU-t4 15109 0 Tesla T4
0 00000000:5E:00.0 GPU-v100 32510 0 Tesla V100S-PCIE-32GB
";

fn lab_with(cards: &str, config: &str, flags: &[&str]) -> Lab {
    let mut lab = Lab::idle(config);
    lab.compile("nvml.c", "libnvidia-ml.so.1", flags);
    lab.write("cards", cards);
    lab.server_env =
        vec![("LD_LIBRARY_PATH", lab.path("").into()), ("FAKE_NVML", lab.path("cards").into())];
    lab.start();
    lab
}

fn column(lab: &Lab, key: &str) -> Vec<Value> {
    lab.list("gpus").iter().map(|gpu| gpu[key].clone()).collect()
}

#[test]
fn cards_are_found_in_pci_order_on_new_and_old_drivers() {
    for flags in [&[][..], &["-DOLD_DRIVER"]] {
        let lab = lab_with(CARDS, "", flags);
        assert_eq!(column(&lab, "type"), ["t4", "v100s", "a100"]);
        assert_eq!(column(&lab, "vram_mib"), [15109, 32510, 40536]);
        assert_eq!(column(&lab, "pci"), ["0000:3b:00.0", "0000:5e:00.0", "0000:af:00.0"]);
        assert_eq!(lab.json("nodes")[0]["simulated"], false);
    }
}

#[test]
fn field_case_1_gpu_memory_picks_the_card_and_host_memory_does_not() {
    let lab = lab_with(CARDS, "", &[]);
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
    let lab = lab_with(CARDS, "", &[]);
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
    let lab = lab_with(CARDS, "", &[]);
    let first = lab.gated("--vram 40G", "gate");
    lab.at_gate("gate");
    lab.write("cards", CARDS.replace("40536 0", "40536 30000"));
    let next = lab.submit("--vram 40G -- true");
    lab.ok(&format!("cancel {first}"));
    lab.await_state(first, "cancelled");
    assert_eq!(column(&lab, "state"), ["free", "free", "unhealthy"]);
    assert!(lab.ok(&format!("why {next}")).contains("29.2G is still"));
    lab.ok("run --vram 16G -- true");
    lab.write("cards", CARDS);
    lab.ok(&format!("wait {next}"));
}

#[test]
fn field_case_30_without_a_driver_cpu_jobs_run_and_the_cause_is_named() {
    for (status, cause) in [("9", "driver is not loaded"), ("18", "reboot"), ("0", "no cards")] {
        let lab = lab_with(status, "", &[]);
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
    let lab = lab_with(CARDS, "[nodes.ws1]\nexclude_gpus = [0]", &[]);
    assert_eq!(
        lab.ok("run --gpus 1 :: echo $CUDA_VISIBLE_DEVICES $ROTA_GPU_UUIDS"),
        "1 GPU-v100\n"
    );
    let lab = lab_with(&CARDS.replace("0 00000000:3B", "15 00000000:3B"), "", &[]);
    assert_eq!(
        lab.ok("run --gpus 1 :: echo $CUDA_VISIBLE_DEVICES $ROTA_GPU_UUIDS"),
        "0 GPU-v100\n"
    );
}
