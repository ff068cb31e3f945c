//! A seed's machines and rules.

use rota_core::config::{Config, Source};
use rota_core::hardware::{CardInfo, EnforcedBy, Enforcement, Hardware, Vendor};
use rota_core::units::Mib;
use rota_core::words::Name;

use super::random::Random;

/// The first two users are in the account `optics`.
pub const USERS: [&str; 3] = ["ann", "bo", "gus"];
pub const VRAM: Mib = Mib(24 << 10);
pub const CPUS: u32 = 8;

pub struct Lab {
    /// How many cards each node has.
    pub cards: Vec<u64>,
    pub gpus_per_user: u64,
    pub gpus_of_optics: u64,
    /// Whether a silent node's jobs may start elsewhere.
    pub gives_up: bool,
    /// Small faults are this much rarer.
    pub fault_rarity: u64,
    pub rules: (Config, String),
}

pub fn node_name(node: usize) -> Name {
    format!("ws{node}").into()
}

impl Lab {
    pub fn new(random: &mut Random) -> Lab {
        let cards: Vec<u64> = (0..random.between(1, 4)).map(|_| random.between(1, 3)).collect();
        let (gpus_per_user, gpus_of_optics) = (random.between(2, 6), random.between(3, 8));
        let gives_up = random.one_in(3);
        let mut text = format!(
            "limits.per_user.gpus = {gpus_per_user}
             cluster = {{ give_up_after = {:?}, drain_after = 0 }}
             scheduler = {{ order = {:?}, backfill = {:?}, grace = '5s' }}
             accounts.optics = {{ users = ['ann', 'bo'], limits.total.gpus = {gpus_of_optics} }}
             accounts.campus.users = ['gus']\n",
            if gives_up { "20s" } else { "never" },
            random.pick(&["fifo", "fairshare"]),
            random.pick(&["predict", "predict", "easy", "conservative", "none"]),
        );
        for (node, count) in cards.iter().enumerate() {
            text += &format!(
                "[nodes.ws{node}]\ngpus = [{{ type = 'a', vram = '24G', count = {count} }}]\n"
            );
            if random.one_in(2) {
                let part = random.pick(&[
                    "gpus = [0]",
                    "count = 1",
                    "keep = '10s'",
                    "guest_min_run = '20s'",
                ]);
                text += &format!("[[owners]]\naccount = 'optics'\nnode = 'ws{node}'\n{part}\n");
            }
        }
        let config = Config::read(&Source::new("rota.toml", &text)).unwrap();
        Lab {
            cards,
            gpus_per_user,
            gpus_of_optics,
            gives_up,
            fault_rarity: random.pick(&[1, 3, 20]),
            rules: (config, text),
        }
    }

    /// `ws0` has one card and `ws1` two. There are no owners, and no limit is within reach.
    pub fn of_two_nodes() -> Lab {
        let text = "cluster.give_up_after = 'never'
            nodes.ws0.gpus = [{ type = 'a', vram = '24G', count = 1 }]
            nodes.ws1.gpus = [{ type = 'a', vram = '24G', count = 2 }]";
        Lab {
            cards: vec![1, 2],
            gpus_per_user: u64::MAX,
            gpus_of_optics: u64::MAX,
            gives_up: false,
            fault_rarity: 1,
            rules: (Config::read(&Source::new("rota.toml", text)).unwrap(), text.into()),
        }
    }

    pub fn hardware(&self, node: usize) -> Hardware {
        let card = |index| CardInfo {
            kind: "a".into(),
            model: "A".into(),
            vram: VRAM,
            uuid: format!("GPU-{node}-{index}").into(),
            pci: format!("0{index}:00.0").into(),
            vendor: Vendor::Nvidia,
            is_slice: false,
            is_unified: false,
        };
        let cards = (0..self.cards[node]).map(card).collect();
        let enforcement = Some(Enforcement {
            devices: EnforcedBy::Cgroup,
            memory: EnforcedBy::Cgroup,
            cpus: EnforcedBy::Cgroup,
            vram: EnforcedBy::Watched,
            note: None,
        });
        Hardware { cpus: CPUS, mem: Mib(64 << 10), cards, enforcement, ..Hardware::default() }
    }
}
