//! AMD and Intel cards, alone and beside NVIDIA's.

use std::collections::BTreeMap;

use rota_tests::cards::*;
use rota_tests::*;

fn environment(lab: &Lab, options: &str) -> BTreeMap<String, String> {
    lab.ok(&format!("run {options} -- env"))
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn filtered<'a>(devices: &[&'a str], mask: &str) -> Vec<&'a str> {
    mask.split(',').map_while(|index| devices.get(index.parse::<usize>().ok()?).copied()).collect()
}

/// What HIP and OpenCL are left with, by ROCm's rules.
fn rocm_sees<'a>(devices: &[&'a str], set: &BTreeMap<String, String>) -> [Vec<&'a str>; 2] {
    let first =
        set.get("ROCR_VISIBLE_DEVICES").map_or(devices.into(), |mask| filtered(devices, mask));
    [&["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"][..], &["GPU_DEVICE_ORDINAL"]].map(|names| {
        let mask = names.iter().filter_map(|&name| set.get(name)).find(|mask| !mask.is_empty());
        mask.map_or(first.clone(), |mask| filtered(&first, mask))
    })
}

#[test]
fn field_cases_15_and_20_every_subset_of_four_amd_cards_is_seen_exactly() {
    // KFD's order is not the bus's, and integrated graphics come second in it.
    let in_kfd_order =
        ["0000:43:00.0", "0000:10:00.0", "0000:03:00.0", "0000:83:00.0", "0000:23:00.0"];
    let lab = Lab::idle_on("0", "", &[]);
    for (node, bus) in (1..).zip([0x43, 0x10, 0x03, 0x83, 0x23]) {
        lab.add_amd(node, bus, if node == 2 { 512 } else { 65_520 }, 0);
    }
    let lab = lab.started();
    let (addresses, uuids) = (lab.column("pci"), lab.column("uuid"));
    assert_eq!(addresses, ["0000:03:00.0", "0000:23:00.0", "0000:43:00.0", "0000:83:00.0"]);
    assert_eq!(
        (&uuids[0], &lab.column("type")[0]),
        (&json!("GPU-00000000000000a3"), &json!("gfx90a"))
    );
    for subset in 0..16 {
        let (given, left_out): (Vec<usize>, Vec<usize>) =
            (0..4).partition(|card| subset >> card & 1 == 1);
        lab.write("home/rota.toml", format!("nodes.ws1.exclude_gpus = {left_out:?}"));
        lab.ok("config reload");
        let set = environment(&lab, &format!("--gpus {}", given.len()));
        let pick = |all: &[Value]| {
            given.iter().map(|&card| all[card].as_str().unwrap()).collect::<Vec<_>>().join(",")
        };
        assert_eq!(
            rocm_sees(&in_kfd_order, &set).map(|seen| seen.join(",")),
            [pick(&addresses), pick(&addresses)]
        );
        assert_eq!(
            [&set["ROTA_GPU_PCI_IDS"], &set["ROTA_GPU_UUIDS"]],
            [&pick(&addresses), &pick(&uuids)]
        );
        assert_eq!(set["HIP_VISIBLE_DEVICES"], set["CUDA_VISIBLE_DEVICES"]);
    }
}

#[test]
fn on_a_mixed_host_a_job_sees_its_own_vendors_card_and_no_other() {
    let lab = Lab::idle_on(&equal_cards(2), "nodes.ws1.exclude_gpus = 'GPU-0'", &[]);
    lab.add_amd(1, 0x10, 24_560, 0);
    lab.write("system/sys/class/drm/renderD128/device/product_name", "AMD Instinct MI210\n");
    lab.add_intel(4, "0000:00:02.0", "0x4680");
    lab.add_intel(5, "0000:20:00.0", "0xe20b");
    let lab = lab.started();
    assert_eq!(lab.column("type"), ["rtx4090", "mi210", "b580"]);
    assert_eq!(lab.column("vendor"), ["nvidia", "amd", "intel"]);
    for (options, expected) in
        [("--gpu-type rtx4090", "n1"), ("--gpu-type mi210", "a0"), ("--vram 12G", "i1"), ("", "")]
    {
        let set = environment(&lab, options);
        let seen = [
            filtered(&["n0", "n1"], &set["CUDA_VISIBLE_DEVICES"]),
            rocm_sees(&["a0"], &set)[0].clone(),
            filtered(&["i0", "i1"], &set["ZE_AFFINITY_MASK"]),
        ];
        assert_eq!(seen.concat().join(","), expected);
    }
}

#[test]
fn amd_cards_show_their_links_processes_and_loss() {
    let (lab, bystander) = (Lab::idle_on("0", "", &[]), Bystander::start());
    [(1, 7), (2, 0), (3, 7)]
        .into_iter()
        .for_each(|(node, hive)| lab.add_amd(node, node, 65_520, hive));
    let lab = lab.started();
    assert_eq!(lab.ok("run --gpus 2 :: echo $ROCR_VISIBLE_DEVICES"), "0,2\n");
    let folder = format!("system/sys/class/kfd/kfd/proc/{}", bystander.0.id());
    lab.write(&format!("{folder}/vram_1000"), "0");
    lab.write(&format!("{folder}/vram_2000"), (3u64 << 30).to_string());
    lab.write("system/sys/class/drm/renderD130/device/mem_info_vram_total", "");
    lab.await_cards(&["free", "outside", "unhealthy"]);
    assert_eq!(lab.column("outside")[1][0]["vram_mib"], 3072);
}

#[test]
fn an_intel_card_is_blocked_by_computing_and_not_by_drawing() {
    let (lab, bystander) = (Lab::idle_on("0", "", &[]), Bystander::start());
    lab.add_intel(1, "0000:20:00.0", "0x56a0");
    lab.write("system/sys/class/drm/card1/lmem_total_bytes", (16u64 << 30).to_string());
    let folder = format!("system/proc/{}", bystander.0.id());
    let describe = |cycles| {
        lab.write(&format!("{folder}/fdinfo/5"), format!("drm-pdev:\t0000:20:00.0\ndrm-client-id:\t9\ndrm-resident-vram0:\t2097152 KiB\ndrm-cycles-ccs:\t{cycles}\n"))
    };
    describe(0);
    lab.write(&format!("{folder}/fd/0"), "");
    std::os::unix::fs::symlink(
        lab.path("system/dev/dri/renderD129"),
        lab.path(&format!("{folder}/fd/5")),
    )
    .unwrap();
    let path = lab.path(&format!("{folder}/fdinfo/5"));
    let lab = lab.started();
    until("its memory is seen", || lab.column("used_mib") == [2048]);
    assert_eq!(
        (lab.column("vram_mib"), lab.column("state")),
        (vec![json!(16384)], vec![json!("free")])
    );
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("ccs:\t0", "ccs:\t77"))
        .unwrap();
    lab.await_cards(&["outside"]);
}

#[test]
fn a_ryzens_graphics_are_never_given_and_leave_no_trace_in_an_nvidia_job() {
    let lab = Lab::idle_on(ONE_CARD, "", &[]);
    for (node, (target, vram)) in (1..).zip([(100_306, 4096), (110_003, 8192), (110_500, 16_384)]) {
        lab.add_amd_of(target, node, 0x10 + node, vram, 0);
    }
    lab.add_intel(4, "0000:00:02.0", "0x4680");
    let lab = lab.started();
    assert_eq!(lab.column("type"), ["rtx4090"]);
    assert_eq!(lab.doctor("--json").out.matches("is integrated graphics").count(), 4);
    let mut masks = environment(&lab, "--gpus 1");
    masks.retain(|name, _| {
        ["VISIBLE_DEVICES", "ORDINAL", "_MASK"].iter().any(|end| name.ends_with(end))
    });
    assert_eq!(
        json!(masks),
        json!({ "CUDA_VISIBLE_DEVICES": "0", "NVIDIA_VISIBLE_DEVICES": "GPU-0" })
    );
}

#[test]
fn a_cpu_job_gets_amds_masks_only_beside_an_amd_device() {
    let lab = Lab::on(ONE_CARD, "");
    assert!(!lab.ok("run -- env").contains("ROCR_VISIBLE_DEVICES"));
    lab.add_amd_of(110_700, 1, 0x10, 4096, 0);
    lab.ok("config reload");
    assert_eq!(environment(&lab, "")["ROCR_VISIBLE_DEVICES"], "");
    assert_eq!(lab.column("type"), ["rtx4090"]);
}

#[test]
fn a_small_amd_card_is_given_and_hidden_from_other_jobs_without_hips_mask() {
    let lab = Lab::idle_on(ONE_CARD, "", &[]);
    lab.add_amd_of(100_304, 1, 0x10, 2048, 0);
    let lab = lab.started();
    assert_eq!(lab.column("type"), ["rtx4090", "gfx1034"]);
    let set = environment(&lab, "--gpu-type rtx4090");
    assert_eq!((&*set["ROCR_VISIBLE_DEVICES"], set.get("HIP_VISIBLE_DEVICES")), ("", None));
}

#[test]
fn strix_halo_has_the_larger_of_its_own_memory_and_the_hosts_share() {
    for (own, shared, takes_host_memory) in [(512, 2048u64, true), (98_304, 2048, false)] {
        let lab = Lab::idle_on("0", "", &[]);
        lab.add_amd_of(110_501, 1, 0xc5, own, 0);
        let file = "system/sys/class/drm/renderD128/device/mem_info_gtt_total";
        lab.write(file, (shared << 20).to_string());
        let lab = lab.started();
        assert_eq!(
            (lab.column("type"), lab.column("vram_mib")),
            (vec![json!("gfx1151")], vec![json!(own.max(shared))])
        );
        let free = || lab.json("nodes")[0]["mem_free_mib"].as_u64().unwrap();
        let before = free();
        lab.gated("--vram 1G", "gate");
        lab.at_gate("gate");
        assert_eq!(before - free(), if takes_host_memory { 1024 } else { 0 });
    }
}

#[test]
fn a_jetson_needs_no_pci_address() {
    for uuid in ["36baf986-26a8-5222-9d8b-823d8d219451", "none"] {
        let lab = Lab::on(&format!("0\n0 none {uuid} 0 0 Orin (nvgpu)\n"), "");
        assert_eq!(lab.ok("run --gpu-type orin --vram 1G :: echo $CUDA_VISIBLE_DEVICES"), "0\n");
        lab.doctor("").ok();
    }
}
