//! A lab whose cards come from the stand-in NVML library, and from a sysfs tree of its own.

use std::os::unix::fs::symlink;
use std::process::{Child, Command};

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::{Lab, Output, Value, has, until};

/// NVML lists the fast card first, and the slow one is first on the bus.
pub const CARDS: &str = "0
0 00000000:AF:00.0 GPU-a100 40536 0 NVIDIA A100-PCIE-40GB
0 00000000:3B:00.0 GPU-t4 15109 0 Tesla T4
0 00000000:5E:00.0 GPU-v100 32510 0 Tesla V100S-PCIE-32GB
";

pub const ONE_CARD: &str = "0\n0 00000000:01:00.0 GPU-0 24576 0 NVIDIA GeForce RTX 4090\n";

/// A process that is no job's.
pub struct Bystander(pub Child);

impl Bystander {
    pub fn start() -> Bystander {
        Bystander(Command::new("sleep").arg("600").spawn().unwrap())
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// So many equal cards, `GPU-0` and on.
pub fn equal_cards(count: u32) -> String {
    (0..count).fold("0\n".into(), |text, nth| {
        format!("{text}0 00000000:0{}:00.0 GPU-{nth} 24576 0 NVIDIA GeForce RTX 4090\n", nth + 1)
    })
}

pub fn has_cgroups() -> bool {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
    has(
        rustix::process::geteuid().is_root() && mounts.contains(" cgroup2 rw"),
        "root and a cgroup2 mount",
    )
}

impl Lab {
    /// Its server is not yet running. It claims enough CPUs for any test, whatever the machine has.
    pub fn idle_on(cards: &str, config: &str, flags: &[&str]) -> Lab {
        let mut lab = Lab::idle(config);
        lab.compile("nvml.c", "libnvidia-ml.so.1", flags);
        symlink("libnvidia-ml.so.1", lab.path("libcuda.so.1")).unwrap();
        lab.write("cards", cards);
        lab.server_env = vec![
            ("LD_LIBRARY_PATH", lab.path("").into()),
            ("FAKE_NVML", lab.path("cards").into()),
            ("FAKE_NVML_CAPS", lab.path("caps").into()),
            ("ROTA_SYSTEM_ROOT", lab.path("system").into()),
            ("LD_PRELOAD", lab.compile("cpus.c", "cpus.so", &[]).into()),
        ];
        lab
    }

    pub fn on(cards: &str, config: &str) -> Lab {
        Lab::idle_on(cards, config, &[]).started()
    }

    pub fn started(mut self) -> Lab {
        self.start();
        self
    }

    /// The processes that have started the stand-in for `nvml` or `cuda`, in order.
    pub fn starts(&self, library: &str) -> Vec<u32> {
        self.read(&format!("cards.{library}")).lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// `rota doctor` with these options, which finds the drivers that the server does.
    pub fn doctor(&self, options: &str) -> Output {
        Output::of(self.command(&format!("doctor {options}")).envs(self.server_env.iter().cloned()))
    }

    /// One field of every card.
    pub fn column(&self, key: &str) -> Vec<Value> {
        self.list("gpus").iter().map(|gpu| gpu[key].clone()).collect()
    }

    #[track_caller]
    pub fn await_cards(&self, states: &[&str]) {
        until(&format!("the cards are {states:?}"), || self.column("state") == states);
    }

    /// No driver is behind it, so an open that is let through ends in ENXIO.
    pub fn make_device(&self, name: &str, minor: u32) {
        const EXPERIMENTAL_MAJOR: u32 = 60;
        let path = self.path(&format!("system/dev/{name}"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        mknodat(
            CWD,
            &path,
            FileType::CharacterDevice,
            Mode::from_raw_mode(0o666),
            makedev(EXPERIMENTAL_MAJOR, minor),
        )
        .unwrap();
    }

    /// KFD's node `node`, on that bus, with `renderD(127 + node)` and the id `node * 1000`.
    pub fn add_amd(&self, node: u32, bus: u32, vram_mib: u64, hive: u32) {
        self.add_amd_of(90_010, node, bus, vram_mib, hive);
    }

    /// As [`Lab::add_amd`], with this `gfx_target_version`.
    pub fn add_amd_of(&self, target: u32, node: u32, bus: u32, vram_mib: u64, hive: u32) {
        let (kfd, minor) =
            (format!("system/sys/devices/virtual/kfd/kfd/topology/nodes/{node}"), 127 + node);
        self.write(
            &format!("system/sys/class/drm/renderD{minor}/device/mem_info_vram_total"),
            format!("{}\n", vram_mib << 20),
        );
        self.write(&format!("{kfd}/../0/gpu_id"), "0\n");
        self.write(&format!("{kfd}/../0/properties"), "cpu_cores_count 16\nsimd_count 0\n");
        self.write(&format!("{kfd}/gpu_id"), format!("{node}000\n"));
        let properties = format!(
            "simd_count 192\ngfx_target_version {target}\nlocation_id {}\ndomain 0\ndrm_render_minor {minor}\nhive_id {hive}\nunique_id {}\n",
            bus << 8,
            0xa0 + node
        );
        self.write(&format!("{kfd}/properties"), properties);
    }

    pub fn add_intel(&self, card: u32, pci: &str, device_id: &str) {
        let device = format!("system/sys/devices/pci0000:00/{pci}");
        self.write(&format!("{device}/vendor"), "0x8086\n");
        self.write(&format!("{device}/device"), device_id);
        self.write(&format!("{device}/drm/renderD{}/dev", 128 + card), "");
        self.write(&format!("system/sys/class/drm/card{card}/dev"), "");
        symlink(self.path(&device), self.path(&format!("system/sys/class/drm/card{card}/device")))
            .unwrap();
    }
}
