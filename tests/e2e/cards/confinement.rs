//! Holding jobs to what they asked for, against the real kernel. `tests/guest` has the controllers.

use rota_tests::cards::*;
use rota_tests::*;

/// Prints the names of those that the job may open.
fn openable(names: &str) -> String {
    format!(
        "for name in {names}; do LC_ALL=C dd if=system/dev/$name count=0 2>&1 | grep -q 'not permitted' || echo $name; done | xargs"
    )
}

#[test]
fn field_cases_14_and_18_confined_a_job_opens_only_its_card_and_counts_from_0() {
    if !has_cgroups() {
        return;
    }
    let script = format!(
        "echo $CUDA_VISIBLE_DEVICES $ROTA_GPU_UUIDS; {}",
        openable("nvidia0 nvidia1 nvidia2 nvidia7 nvidiactl")
    );
    let mut lab = Lab::idle_on(CARDS, "", &[]);
    [0, 1, 2, 7].into_iter().for_each(|minor| lab.make_device(&format!("nvidia{minor}"), minor));
    lab.make_device("nvidiactl", 255);
    lab.start();
    assert_eq!(lab.json("nodes")[0]["enforcement"]["devices"], "cgroup");
    assert_eq!(lab.ok(&format!("run --vram 40G :: {script}")), "0 GPU-a100\nnvidia0 nvidiactl\n");
    assert_eq!(
        lab.ok(&format!("run --gpus 2 --vram 20G :: {script}")),
        "0,1 GPU-v100,GPU-a100\nnvidia0 nvidia2 nvidiactl\n"
    );
    assert_eq!(lab.ok(&format!("run :: {script}")), "\nnvidiactl\n");
    assert_eq!(lab.show(1)["runs"][0]["gpus"], json!(["ws1:2"]));

    let job = lab.gated("--vram 40G", "gate");
    lab.at_gate("gate");
    lab.kill_server();
    lab.server_env.push(("ROTA_CGROUP", "".into()));
    lab.start();
    assert_eq!(lab.ok(&format!("exec {job} :: {script}")), "0 GPU-a100\nnvidia0 nvidiactl\n");
    lab.open("gate");
    assert_eq!(lab.ok("run --vram 40G :: echo $CUDA_VISIBLE_DEVICES"), "2\n");
    assert_eq!(lab.json("nodes")[0]["enforcement"]["devices"], "variables");
}

#[test]
fn slices_and_amd_cards_are_confined_too() {
    if !has_cgroups() {
        return;
    }
    let lab = Lab::idle_on(
        &format!(
            "{ONE_CARD}0 00000000:01:00.0 MIG-a 4864 0 MIG 1g.5gb\n0 00000000:01:00.0 MIG-b 9856 0 MIG 2g.10gb\n"
        ),
        "",
        &[],
    );
    for (instance, minor) in [("gi1", 1), ("gi1/ci0", 2), ("gi2", 3), ("gi2/ci0", 4)] {
        lab.write(
            &format!("system/proc/driver/nvidia/capabilities/gpu0/mig/{instance}/access"),
            format!("DeviceFileMinor: {minor}\nDeviceFileMode: 292\n"),
        );
        lab.make_device(&format!("nvidia-caps/nvidia-cap{minor}"), minor);
    }
    lab.make_device("nvidia0", 0);
    for node in [1, 2] {
        lab.add_amd(node, 0x10 + node, 20_000 * u64::from(node), 0);
        lab.make_device(&format!("dri/renderD{}", 127 + node), 127 + node);
    }
    let (lab, script) =
        (lab.started(), openable("nvidia0 $(cd system/dev; ls nvidia-caps/* dri/*)"));
    assert_eq!(
        lab.ok(&format!("run --vram 9G :: {script}")),
        "nvidia0 nvidia-caps/nvidia-cap3 nvidia-caps/nvidia-cap4\n"
    );
    assert_eq!(
        lab.ok(&format!("run --vram 30G :: echo $ROCR_VISIBLE_DEVICES; {script}")),
        "0\ndri/renderD129\n"
    );
}

#[test]
fn field_case_23_the_cgroup_is_killed_and_removed_with_all_that_is_in_it() {
    if !has_cgroups() {
        return;
    }
    let (lab, stowaway) = (Lab::workstation(), Bystander::start());
    let job = lab.gated("", "gate");
    let own = std::fs::read_to_string(format!("/proc/{}/cgroup", lab.at_gate("gate"))).unwrap();
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
    let top =
        mounts.lines().find(|line| line.contains(" cgroup2 ")).unwrap().split(' ').nth(1).unwrap();
    let group = std::path::PathBuf::from(format!(
        "{top}{}",
        own.lines().find_map(|line| line.strip_prefix("0::")).unwrap()
    ));
    let has_systemd = std::path::Path::new("/run/systemd/system").exists();
    let base = group.ancestors().nth(if has_systemd { 2 } else { 1 }).unwrap();
    assert!(base.ends_with(if has_systemd { "rota.slice" } else { "rota" }));
    // It is no descendant of the job, so nothing but the cgroup can reach it.
    std::fs::write(group.join("cgroup.procs"), stowaway.0.id().to_string()).unwrap();
    lab.ok(&format!("cancel {job}"));
    until("the group has gone", || !group.exists());
    assert!(!is_alive(stowaway.0.id()));
}

#[test]
fn a_job_over_its_host_memory_ends_as_out_of_memory() {
    let lab = Lab::workstation();
    let modest = lab.gated("--mem 100M", "gate");
    let output = lab.run("run --mem 100M -- dd if=/dev/zero of=/dev/null bs=200M");
    assert!(output.code == 137 && output.err.contains("(--mem)"), "{}", output.err);
    assert_eq!([&lab.show(2)["state"], &lab.show(modest)["state"]], ["out_of_memory", "running"]);
}

#[test]
fn named_cpus_are_pinned_near_the_card_and_apart_from_other_jobs() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<usize> = (0..1024).filter(|&cpu| allowed.is_set(cpu)).collect();
    if !has(cpus.len() > 1, "two CPUs") {
        return;
    }
    let (mut lab, script) = (
        Lab::on(&format!("{ONE_CARD}near GPU-0 {}\n", cpus[1]), ""),
        "sed -n 's/Cpus_allowed_list:\t//p' /proc/self/status",
    );
    assert_eq!(lab.ok(&format!("run --gpus 1 --cpus 1 :: {script}")), format!("{}\n", cpus[1]));
    lab.gated("--cpus 1", "gate");
    lab.at_gate("gate");
    lab.kill_server();
    lab.start();
    assert_eq!(lab.ok(&format!("run --cpus 1 :: {script}")), format!("{}\n", cpus[1]));
    assert!(lab.ok(&format!("run :: {script}")).contains(['-', ',']));
}
