//! `rota doctor`: what is wrong on this machine, and how to mend it. It starts and changes nothing.

mod forwarding;
mod logins;
mod report;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use rota_core::config::{Config, Source};
use rota_core::hardware::{EnforcedBy, Vendor};
use rota_core::policy::Policy;
use rota_core::units::Mib;
use rota_core::view::{GpuState, GpuView, NodeState, NodeView};
use rota_core::words::counted;
use serde::Serialize;

use super::exit_code;
use crate::client::{Client, ClusterView};
use crate::gpu::prober::{Demand, MAX_QUICK_START, Prober, SampleMode};
use crate::gpu::{NvidiaFault, Sample};
use crate::instance::{Instance, Kind};
use crate::policy::Workers;
use crate::render::{self, cluster::levels};
use crate::sys::{self, cgroup::Cgroup};

const MIN_FREE_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print all that the drivers and the system told Rota, without secrets, or write it to FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    report: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Rota works, but with less than it could have.
    Warning,
    Fault,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    text: String,
    mend: Option<String>,
}

fn ok(check: &'static str, text: String) -> Finding {
    Finding { check, verdict: Verdict::Ok, text, mend: None }
}

fn warning(check: &'static str, text: String, mend: &str) -> Finding {
    Finding { check, verdict: Verdict::Warning, text, mend: Some(mend.into()) }
}

fn fault(check: &'static str, text: String, mend: &str) -> Finding {
    Finding { verdict: Verdict::Fault, ..warning(check, text, mend) }
}

pub fn main(Arguments { json, report }: Arguments) -> Result<ExitCode> {
    let client = Client::find()?;
    let mut prober = Prober::default();
    let sample = prober.look(SampleMode::Fresh, Demand::default());
    let mut findings = vec![driver(&sample)];
    findings.extend(slow_start(&prober));
    findings.extend(card_settings(&sample));
    findings.extend(integrated_graphics(&sample));
    findings.push(folder(&client.instance));
    if !client.instance.is_node() {
        findings.push(rules(&client));
    }
    findings.extend(server(&client, &sample));
    findings.extend(forwarding::findings(&client));
    if client.instance.kind == Kind::System {
        findings.extend(earlier_server());
    }
    logins::add(&mut findings, &client.instance);
    if let Some(file) = report {
        report::write(&report::gather(&mut prober, &sample, &findings), &file, json)?;
        return Ok(ExitCode::SUCCESS);
    }
    if json {
        render::print_json(&findings)?;
    } else {
        print(&findings)?;
    }
    Ok(exit_code(findings.iter().all(|finding| finding.verdict != Verdict::Fault)))
}

fn print(findings: &[Finding]) -> Result<()> {
    const INDENT: &str = "                 ";
    for Finding { check, verdict, text, mend } in findings {
        let word = ["ok", "warning", "FAULT"][*verdict as usize];
        let lines: Vec<String> = text.lines().map(|line| render::wrapped(line, INDENT)).collect();
        say!("{word:<8}{check:<9}{}", lines.join("\n").trim_start());
        if let Some(mend) = mend {
            say!("{}", render::wrapped(&format!("To mend: {mend}"), INDENT));
        }
    }
    Ok(())
}

fn driver(sample: &Sample) -> Finding {
    let mend = match &sample.nvidia_fault {
        Some(NvidiaFault::Failed(why)) if why.contains("reboot") => {
            "reboot once the running jobs have ended; `rota drain` keeps new ones away"
        }
        Some(NvidiaFault::Failed(_)) => {
            "load it with `sudo nvidia-smi`; if that fails, reinstall it for the running kernel"
        }
        Some(NvidiaFault::NoCuda(_)) => {
            "remove that cause; GPU jobs wait meanwhile, and Rota tries CUDA again by itself"
        }
        Some(NvidiaFault::NotAnswering) => {
            "if it is only slow to wake, run nvidia-persistenced; otherwise see `dmesg`"
        }
        _ if sample.notes.is_empty() => {
            "install the driver of this machine's cards, if it has any; jobs without a GPU run as it is"
        }
        _ => {
            "see `dmesg` for the cause; a reset or a reboot often brings a card back, and Rota then takes it up by itself"
        }
    };
    let has_no_driver = sample.notes.is_empty()
        && sample.nvidia_fault.as_ref().is_none_or(|fault| *fault == NvidiaFault::NoLibrary);
    match sample.note() {
        None => {
            ok("driver", format!("this machine has {}", counted(sample.offered().count(), "card")))
        }
        Some(note) if has_no_driver => warning("driver", note, mend),
        Some(note) => fault("driver", note, mend),
    }
}

fn slow_start(prober: &Prober) -> Option<Finding> {
    let time = prober.start_time();
    (time > MAX_QUICK_START).then(|| {
        let seconds = time.as_secs_f32();
        let text =
            format!("the cards take {seconds:.1} s to wake, which delays a job on an idle node");
        warning("driver", text, "turn on persistence mode, by running nvidia-persistenced")
    })
}

/// What keeps jobs from this machine's cards although they answer.
fn card_settings(sample: &Sample) -> impl Iterator<Item = Finding> {
    sample.offered().filter_map(|card| {
        let place = if card.info.pci.is_empty() { "" } else { " at " };
        let name = format!("the {}{place}{}", card.info.kind, card.info.pci);
        if let Some(trouble) = &card.trouble {
            let mend = lasting_damage(trouble)
                .unwrap_or("remove that cause; the card then returns by itself");
            return Some(fault("driver", format!("{name}: {trouble}"), mend));
        }
        card.is_exclusive.then(|| {
            let text = format!("{name} admits one process at a time, so jobs cannot share it");
            warning("driver", text, "if they should, run `sudo nvidia-smi -c DEFAULT`")
        })
    })
}

/// The remedy for a trouble that no reset cures.
fn lasting_damage(trouble: &str) -> Option<&'static str> {
    trouble.contains("remapping has failed").then_some("replace the card; it gets no job meanwhile")
}

fn integrated_graphics(sample: &Sample) -> impl Iterator<Item = Finding> {
    // An NVIDIA card that is not offered is one whose slices are.
    let left_out =
        sample.cards.iter().filter(|card| !card.is_offered && card.info.vendor != Vendor::Nvidia);
    left_out.map(|card| {
        let (model, pci) = (&card.info.model, &card.info.pci);
        ok("driver", format!("{model} at {pci} is integrated graphics, which jobs are not given"))
    })
}

fn folder(instance: &Instance) -> Finding {
    let home = &instance.home;
    let fault = |text, mend| fault("folders", text, mend);
    let nearest = home.ancestors().find(|folder| folder.exists()).unwrap_or(home);
    let shown = home.display();
    let free = sys::free_bytes(nearest).unwrap_or(u64::MAX);
    let must_write = instance.kind == Kind::Own || nearest != home;
    match nearest.metadata() {
        Ok(found) if !found.is_dir() => {
            fault(format!("{} is not a folder", nearest.display()), "move it aside")
        }
        _ if sys::is_on_nfs(home) => {
            fault(format!("{shown} is on NFS"), "set ROTA_HOME to a folder on a local disk")
        }
        _ if must_write && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_err() => {
            let text = format!("you cannot write to {}", nearest.display());
            fault(text, "make it yours, or set ROTA_HOME")
        }
        Ok(found) if nearest == home && found.mode() & 0o002 != 0 => {
            fault(format!("anyone can replace the files in {shown}"), "run `chmod o-w` on it")
        }
        _ if free < MIN_FREE_BYTES => warning(
            "folders",
            format!("the disk of {shown} has {}M free", free >> 20),
            "free some space, or shorten `[retention]`; on a full disk no job starts",
        ),
        _ => ok(
            "folders",
            format!("{shown} is on a local disk, with {} free", Mib(free >> 20).rough()),
        ),
    }
}

fn rules(client: &Client) -> Finding {
    let file = &client.instance.config;
    let loaded = client.rules_text().and_then(|text| {
        let source = Source::new(&file.display().to_string(), &text);
        let config = Config::read(&source)?;
        super::config_check::check_groups(&source, &config)?;
        Ok(Policy::load(&config.policy, &Workers::default())?)
    });
    match loaded {
        Ok(_) if file.exists() => ok("rules", format!("{} is valid", file.display())),
        Ok(_) => ok("rules", format!("there is no {}, so the defaults hold", file.display())),
        Err(why) => {
            fault("rules", format!("{why:#}"), "correct the file, then run `rota config reload`")
        }
    }
}

/// After `rota install`, commands no longer reach a user's own server, and its jobs seem to be gone.
fn earlier_server() -> Option<Finding> {
    let own = Instance::own().ok().filter(|own| sys::socket::connect(&own.socket()).is_ok())?;
    let home = crate::payload::shell_words(&[&*own.home.to_string_lossy()]);
    Some(warning(
        "server",
        "your own server from before `rota install` still runs, and gives out the same cards"
            .into(),
        &format!("see its jobs with `ROTA_HOME={home} rota queue`, then `rota stop` it likewise"),
    ))
}

fn server(client: &Client, sample: &Sample) -> Vec<Finding> {
    if let Some(why) = client.instance.removal() {
        return vec![fault("server", why, "or join again, with a new token from `rota invite`")];
    }
    let start = match (client.instance.kind, client.instance.is_node()) {
        (Kind::System, _) => {
            "run `sudo systemctl start rota`; `journalctl -u rota` says why it ended"
        }
        (_, true) => "run `rota node`, and see that the server is up and within reach",
        _ => "run `rota serve`",
    };
    let answer = match client.connect_if_running() {
        Ok(None) if client.instance.kind == Kind::Own => {
            let on_demand = ok("server", "it starts with your first command".into());
            return vec![on_demand, cgroups_without_server()];
        }
        Ok(None) => Err(anyhow::anyhow!("it is not running")),
        reached => reached.and_then(|_| client.cluster()),
    };
    let ClusterView { nodes, gpus, .. } = match answer {
        Ok(cluster) => cluster,
        Err(why) => {
            return vec![fault("server", format!("{why:#}"), start), cgroups_without_server()];
        }
    };
    let cards = counted(gpus.len(), "card");
    let up =
        ok("server", format!("it answers, and has {cards} on {}", counted(nodes.len(), "node")));
    let is_up = |gpu: &&GpuView| {
        let mut up =
            nodes.iter().filter(|node| matches!(node.state, NodeState::Up | NodeState::Drained));
        up.any(|node| gpu.id.starts_with(&format!("{}:", node.name)))
    };
    let of_cards = gpus.iter().filter(is_up).filter_map(|gpu| card(gpu, sample));
    [up].into_iter().chain(nodes.iter().filter_map(node)).chain(of_cards).collect()
}

fn cgroups_without_server() -> Finding {
    let Some(Cgroup(top)) = Cgroup::top() else {
        return warning("cgroups", "v2 is not mounted".into(), UNIFIED);
    };
    let top = top.display();
    ok("cgroups", format!("v2 is mounted at {top}; a server that root runs will use it"))
}

const UNIFIED: &str = "boot with systemd.unified_cgroup_hierarchy=1, outside any container";

fn node(node: &NodeView) -> Option<Finding> {
    if !matches!(node.state, NodeState::Up | NodeState::Drained) {
        let mend = "run `rota doctor` there; a machine that has never joined needs `rota invite`";
        return Some(fault("nodes", format!("{} is {}", node.name, node.state), mend));
    }
    let enforcement = node.enforcement.as_ref()?;
    let text = format!("{}: {}", node.name, levels(enforcement));
    let Some(note) = &enforcement.note else { return Some(ok("cgroups", text)) };
    let mend = if note.contains("ROTA_CGROUP") {
        "start Rota without that variable"
    } else if note.contains("as root") {
        "where several people share the machine, run `sudo rota install`"
    } else if enforcement.memory == EnforcedBy::Cgroup && note.contains("/dev") {
        "run `sudo nvidia-smi`, which makes them"
    } else {
        UNIFIED
    };
    Some(warning("cgroups", format!("{text}; {note}"), mend))
}

/// `sample` is this machine's, which may be newer than what the server knows of the card.
fn card(gpu: &GpuView, sample: &Sample) -> Option<Finding> {
    let text = format!("{}: {}", gpu.id, gpu.note.as_ref()?);
    if gpu.state != GpuState::Unhealthy {
        if gpu.outside.is_empty() {
            return None;
        }
        let mend = if gpu.outside.iter().any(|one| one.vram_mib.is_none()) {
            "ask its user to end it, or see `ignore` under [cards]; `kill_outside_after` spares a program whose size the driver does not give"
        } else {
            "ask its user to end it, or see `ignore` and `kill_outside_after` under [cards]"
        };
        return Some(warning("cards", text, mend));
    }
    let is_well_here = sample.card(&gpu.uuid).is_some_and(|card| {
        card.trouble.is_none()
            && (card.info.vendor != Vendor::Nvidia || sample.nvidia_fault.is_none())
    });
    let mend = if let Some(mend) = lasting_damage(&text) {
        mend
    } else if text.contains(" is still ") {
        "it returns by itself once the cause is gone; `sudo fuser -v /dev/nvidia*` on its node shows who holds memory"
    } else if text.contains("is left to finish") {
        "wait for that job's end"
    } else if is_well_here {
        "the card works now; wait a minute for Rota to try it again, or run `rota config reload`"
    } else {
        "follow what `rota doctor` on its node says under `driver`; the card then returns by itself"
    };
    Some(fault("cards", text, mend))
}
