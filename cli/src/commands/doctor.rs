//! `rota doctor`: what is wrong on this machine, and how to mend it. It starts and changes nothing.

use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;

use anyhow::Result;
use rota_core::hardware::Means;
use rota_core::view::{GpuState, GpuView, NodeState, NodeView};
use rota_core::words::counted;
use serde::Serialize;

use super::look;
use crate::client::Client;
use crate::gpu::{NvidiaFault, prober::Prober};
use crate::instance::{Instance, Kind};
use crate::policy::Workers;
use crate::render::{self, cluster::levels};
use crate::sys;
use rota_core::config::{Config, Source};
use rota_core::policy::Policy;

const LOW_SPACE: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// It works, with less than it could.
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

fn fine(check: &'static str, text: String) -> Finding {
    Finding { check, verdict: Verdict::Ok, text, mend: None }
}

fn found(verdict: Verdict, check: &'static str, text: String, mend: &str) -> Finding {
    Finding { check, verdict, text, mend: Some(mend.into()) }
}

pub fn main(json: bool) -> Result<ExitCode> {
    let client = Client::find()?;
    let mut findings = vec![driver(), folder(&client.instance)];
    findings.extend((!client.instance.is_node()).then(|| rules(&client.instance)));
    findings.extend(server(&client));
    findings.extend((client.instance.kind == Kind::System).then(earlier_server).flatten());
    if json {
        render::print_json(&findings)?;
    }
    for Finding { check, verdict, text, mend } in findings.iter().filter(|_| !json) {
        const INDENT: &str = "                 ";
        let word = ["ok", "warning", "FAULT"][*verdict as usize];
        say!(
            "{word:<8}{check:<9}{}",
            text.lines()
                .map(|line| render::wrapped(line, INDENT))
                .collect::<Vec<_>>()
                .join("\n")
                .trim_start()
        );
        if let Some(mend) = mend {
            say!("{}", render::wrapped(&format!("To mend: {mend}"), INDENT));
        }
    }
    Ok(if findings.iter().any(|finding| finding.verdict == Verdict::Fault) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn driver() -> Finding {
    let sample = Prober::default().look(true);
    let mend = match &sample.nvidia_fault {
        Some(NvidiaFault::Failed(why)) if why.contains("reboot") => {
            "reboot once the running jobs have ended; `rota drain` keeps new ones away"
        }
        Some(NvidiaFault::Failed(_)) => {
            "load it with `sudo nvidia-smi`; if that fails, reinstall it for the running kernel"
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
    let is_only_bare = sample.notes.is_empty()
        && sample.nvidia_fault.as_ref().is_none_or(|fault| *fault == NvidiaFault::NoLibrary);
    match sample.note() {
        None => fine(
            "driver",
            format!("this machine has {}", counted(sample.offered().count(), "card")),
        ),
        Some(note) => found(
            if is_only_bare { Verdict::Warning } else { Verdict::Fault },
            "driver",
            note,
            mend,
        ),
    }
}

fn folder(instance: &Instance) -> Finding {
    let (home, fault) = (&instance.home, |text, mend| found(Verdict::Fault, "folders", text, mend));
    let nearest = home.ancestors().find(|folder| folder.exists()).unwrap_or(home);
    let (shown, free) = (home.display(), sys::free_bytes(nearest).unwrap_or(u64::MAX));
    let must_write = instance.kind == Kind::Own || nearest != home;
    match nearest.metadata() {
        Ok(found) if !found.is_dir() => {
            fault(format!("{} is not a folder", nearest.display()), "move it aside")
        }
        _ if sys::is_on_nfs(home) => {
            fault(format!("{shown} is on NFS"), "set ROTA_HOME to a folder on a local disk")
        }
        _ if must_write && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_err() => {
            fault(
                format!("you cannot write to {}", nearest.display()),
                "make it yours, or set ROTA_HOME",
            )
        }
        Ok(found) if nearest == home && found.mode() & 0o002 != 0 => {
            fault(format!("anyone can replace the files in {shown}"), "run `chmod o-w` on it")
        }
        _ if free < LOW_SPACE => found(
            Verdict::Warning,
            "folders",
            format!("the disk of {shown} has {}M free", free >> 20),
            "free some space, or shorten `[retention]`; on a full disk no job starts",
        ),
        _ => fine(
            "folders",
            format!(
                "{shown} is on a local disk, with {} free",
                rota_core::units::Mib(free >> 20).rough()
            ),
        ),
    }
}

fn rules(instance: &Instance) -> Finding {
    let loads = |(config, text): (Config, String)| {
        Ok(Policy::load(&config.policy, &Workers::default()).map(|_| (config, text))?)
    };
    let read = Client { instance: instance.clone() }.rules_text().and_then(|text| {
        Ok((Config::read(&Source::new(&instance.config.display().to_string(), &text))?, text))
    });
    match read.and_then(loads) {
        Ok(_) if instance.config.exists() => {
            fine("rules", format!("{} is valid", instance.config.display()))
        }
        Ok(_) => fine(
            "rules",
            format!("there is no {}, so the defaults hold", instance.config.display()),
        ),
        Err(why) => found(
            Verdict::Fault,
            "rules",
            format!("{why:#}"),
            "correct the file, then run `rota config reload`",
        ),
    }
}

/// After `rota install`, commands no longer reach it, and its jobs seem to be gone.
fn earlier_server() -> Option<Finding> {
    let own = Instance::own().ok().filter(|own| sys::socket::connect(&own.socket()).is_ok())?;
    let home = crate::payload::shell_words(&[&*own.home.to_string_lossy()]);
    Some(found(
        Verdict::Warning,
        "server",
        "your own server from before `rota install` still runs, and gives out the same cards"
            .into(),
        &format!("see its jobs with `ROTA_HOME={home} rota queue`, then `rota stop` it likewise"),
    ))
}

fn server(client: &Client) -> Vec<Finding> {
    let start = match (client.instance.kind, client.instance.is_node()) {
        (Kind::System, _) => {
            "run `sudo systemctl start rota`; `journalctl -u rota` says why it ended"
        }
        (_, true) => "run `rota node`, and see that the server is up and within reach",
        _ => "run `rota serve`",
    };
    let answer = match client.connect_if_running() {
        Ok(None) if client.instance.kind == Kind::Own => {
            return vec![
                fine("server", "it starts with your first command".into()),
                unserved_cgroups(),
            ];
        }
        Ok(None) => Err(anyhow::anyhow!("it is not running")),
        reached => reached.and_then(|_| look::cluster(client)),
    };
    let (nodes, gpus, _) = match answer {
        Ok(cluster) => cluster,
        Err(why) => {
            return vec![
                found(Verdict::Fault, "server", format!("{why:#}"), start),
                unserved_cgroups(),
            ];
        }
    };
    let up = fine(
        "server",
        format!(
            "it answers, and has {} on {}",
            counted(gpus.len(), "card"),
            counted(nodes.len(), "node")
        ),
    );
    let of_cards = gpus
        .iter()
        .filter(|gpu| {
            nodes.iter().any(|node| {
                node.state == NodeState::Up && gpu.id.starts_with(&format!("{}:", node.name))
            })
        })
        .filter_map(card);
    [up].into_iter().chain(nodes.iter().filter_map(node)).chain(of_cards).collect()
}

fn unserved_cgroups() -> Finding {
    match sys::cgroup::Cgroup::top() {
        Some(top) => fine(
            "cgroups",
            format!("v2 is mounted at {}; a server that root runs will use it", top.0.display()),
        ),
        None => found(Verdict::Warning, "cgroups", "v2 is not mounted".into(), UNIFIED),
    }
}

const UNIFIED: &str = "boot with systemd.unified_cgroup_hierarchy=1, outside any container";

fn is_present(node: &NodeView) -> bool {
    matches!(node.state, NodeState::Up | NodeState::Drained)
}

fn node(node: &NodeView) -> Option<Finding> {
    if !is_present(node) {
        return Some(found(
            Verdict::Fault,
            "nodes",
            format!("{} is {}", node.name, node.state),
            "run `rota doctor` there; a machine that has never joined needs `rota invite`",
        ));
    }
    let enforcement = node.enforcement.as_ref()?;
    let text = format!("{}: {}", node.name, levels(enforcement));
    Some(match &enforcement.note {
        None => fine("cgroups", text),
        Some(note) if note.contains("ROTA_CGROUP") => found(
            Verdict::Warning,
            "cgroups",
            format!("{text}; {note}"),
            "start Rota without that variable",
        ),
        Some(note) if note.contains("as root") => found(
            Verdict::Warning,
            "cgroups",
            format!("{text}; {note}"),
            "where several people share the machine, run `sudo rota install`",
        ),
        Some(note) if enforcement.memory == Means::Cgroup && note.contains("/dev") => found(
            Verdict::Warning,
            "cgroups",
            format!("{text}; {note}"),
            "run `sudo nvidia-smi`, which makes them",
        ),
        Some(note) => found(Verdict::Warning, "cgroups", format!("{text}; {note}"), UNIFIED),
    })
}

fn card(gpu: &GpuView) -> Option<Finding> {
    let text = format!("{}: {}", gpu.id, gpu.note.as_ref()?);
    Some(match gpu.state {
        GpuState::Unhealthy if !text.contains(" is still ") => found(
            Verdict::Fault,
            "cards",
            text,
            "`rota doctor` on its node checks the driver; the card then returns by itself",
        ),
        GpuState::Unhealthy => found(
            Verdict::Fault,
            "cards",
            text,
            "it returns by itself once the cause is gone; `sudo fuser -v /dev/nvidia*` on its node shows who holds memory",
        ),
        _ => found(
            Verdict::Warning,
            "cards",
            text,
            "ask its user to end it, or see `kill_outside_after` under [cards]",
        ),
    })
}
