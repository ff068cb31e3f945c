//! Comparing the runs that a node has, when it connects, with those that the state has there.
//!
//! A run that the node began after the backup that this server was restored from is adopted if its
//! job still waits here, and is otherwise left to finish. Any other unknown run is stopped.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_core::hardware::Hardware;
use rota_core::job::{Finish, RunId};
use rota_core::units::{Span, Time};
use rota_core::words::{Name, counted};
use tracing::{info, warn};

use super::{Link, Links, ReportedEnd, end_run, is_simulated};
use crate::server::audit;
use crate::server::shared::Shared;
use crate::store::IMPORTED_BOOT;
use crate::wire::link::{Assignment, Found, Order};
use crate::wire::run::ToSupervisor;

impl Links {
    pub fn reconcile(
        &mut self,
        shared: &mut Shared,
        node: &Name,
        hardware: Hardware,
        mut found: BTreeMap<RunId, Found>,
    ) -> Result<()> {
        let Some(link) = self.links.get_mut(node) else { return Ok(()) };
        let simulate = Order::Simulate(is_simulated(shared.config(), node));
        shared.outbox.orders.push((node.clone(), simulate));
        let rules = link.card_rules(shared.config());
        shared.outbox.orders.extend(rules.map(|order| (node.clone(), order)));
        let known_boot = shared.state().machine(node).and_then(|machine| machine.boot.as_deref());
        let if_missing = finish_of_missing_runs(known_boot, &link.boot);
        for run in shared.state().jobs_on(node).iter().map(|job| job.run_id()) {
            if let Some(end) = end_while_away(found.remove(&run), if_missing.clone()) {
                end_run(shared, node, run, end);
                shared.outbox.orders.push((node.clone(), Order::Forget(run)));
            } else {
                shared.outbox.reassigned.push((node.clone(), run));
            }
        }
        link.take_hardware(shared, node, hardware, if_missing.is_some(), Some(link.boot.clone()))?;
        for (run, found) in found {
            link.take_unknown_run(shared, node, run, found)?;
        }
        if link.unknown_runs.is_empty() {
            shared.change(|state, cx| state.node_up(cx.now, node, Some(link.boot.clone())));
        } else {
            let runs = counted(link.unknown_runs.len(), "run");
            warn!("stopping {runs} on {node} that the server does not know");
            shared.change(|state, _| state.node_clearing(node));
        }
        link.is_reconciled = true;
        if let Some(endpoints) = link.endpoints {
            info!("{node} is connected from {}", endpoints.node);
        }
        Ok(())
    }
}

impl Link {
    /// Such a run was given up, or the state is from a backup. It may hold cards that count as free.
    fn take_unknown_run(
        &mut self,
        shared: &mut Shared,
        node: &Name,
        run: RunId,
        found: Found,
    ) -> Result<()> {
        let is_spared = found != Found::Remains && began_after_backup(shared, run);
        let is_adopted = is_spared && adopt(shared, node, run, &found);
        let grace = shared.config().scheduler.grace;
        let follow = |stop| Order::Run(run, Assignment::of_unknown_run(stop, grace).into());
        let order = match found {
            Found::Ended(finish, ago, facts) => {
                if is_adopted {
                    end_run(shared, node, run, ReportedEnd { finish, facts, ago });
                } else if is_spared {
                    audit_leftover(shared, node, run, Some(&finish))?;
                }
                Order::Forget(run)
            }
            _ if is_adopted => {
                shared.outbox.reassigned.push((node.clone(), run));
                return Ok(());
            }
            Found::Alive(held) if is_spared => {
                self.left_to_finish.insert(run, held.map(|held| held.cards));
                audit_leftover(shared, node, run, None)?;
                follow(None)
            }
            _ => {
                self.unknown_runs.insert(run);
                follow(Some(ToSupervisor::Stop))
            }
        };
        shared.outbox.orders.push((node.clone(), order));
        Ok(())
    }
}

/// How a run has ended of which a node has no record, or `None` if it cannot have started. After a
/// reboot a run's files may not have reached the disk, and someone may have deleted them.
fn finish_of_missing_runs(known_boot: Option<&str>, boot: &str) -> Option<Finish> {
    let unknown = Finish::GivenUp { requeue: false };
    let (mut known, mut present) = (known_boot.unwrap_or_default().lines(), boot.lines());
    if known_boot == Some(IMPORTED_BOOT) {
        Some(unknown)
    } else if known.next() != present.next() || known_boot.is_none() {
        Some(Finish::Rebooted)
    } else {
        known.zip(present).any(|(old, new)| old != new).then_some(unknown)
    }
}

/// The end of a run that the state has on the node, or `None` if the node is to be told of it again.
fn end_while_away(found: Option<Found>, if_missing: Option<Finish>) -> Option<ReportedEnd> {
    match (found, if_missing) {
        // The node's report that it has what it lacked may have been lost. A refusal that is taken
        // now lapses as the node comes up.
        (Some(Found::Ended(finish, ago, facts)), None) => {
            let has_refused = matches!(finish, Finish::Declined(_) | Finish::PutOff(_));
            has_refused.then_some(ReportedEnd { finish, facts, ago })
        }
        (Some(Found::Alive(_)), _) | (_, None) => None,
        (Some(Found::Ended(finish, ago, facts)), Some(Finish::Rebooted)) => {
            Some(ReportedEnd { finish: finish.before_reboot(), facts, ago })
        }
        (Some(Found::Ended(finish, ago, facts)), _) => Some(ReportedEnd { finish, facts, ago }),
        (_, Some(finish)) => Some(finish.into()),
    }
}

fn began_after_backup(shared: &Shared, run: RunId) -> bool {
    run.job.0 < shared.store.meta.imported_below
        && !shared.job(run.job.into()).is_ok_and(|job| job.runs.len() > run.attempt as usize)
}

/// Says whether the run is now its job's present run.
fn adopt(shared: &mut Shared, node: &Name, run: RunId, found: &Found) -> bool {
    use Finish::{Exited, OutOfMemory, TimedOut};
    let (cards, age): (&[Name], Span) = match found {
        Found::Alive(Some(held)) => (&held.cards, held.age),
        Found::Ended(Exited(_) | TimedOut(_) | OutOfMemory { .. }, ago, _) => (&[], *ago),
        _ => return false,
    };
    let start = Time(shared.now.0.saturating_sub(age.0));
    shared.change(|state, cx| state.adopt(cx, run, node, cards, start))
}

/// A run that is left to finish has no record here, so the audit log is its only trace. Without a
/// `finish` it runs on.
pub fn audit_leftover(
    shared: &mut Shared,
    node: &Name,
    run: RunId,
    finish: Option<&Finish>,
) -> Result<()> {
    let outcome = match finish {
        None => "is left to finish".into(),
        Some(Finish::Exited(code)) => format!("has ended with exit code {code}"),
        Some(_) => "has ended".into(),
    };
    let what = format!("job {}, which started on {node} after the backup, {outcome}", run.job);
    warn!("{what}");
    audit::event(shared, "the import".into(), "import", what)
}
