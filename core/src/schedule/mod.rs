//! One scheduling pass. A pass reads borrowed [`Inputs`] and changes nothing. Its [`Outcome`] says
//! which jobs start, which are preempted, and for each queue why its other jobs wait.
//!
//! # The steps
//!
//! Each step is served from what those before it leave of a [`PassSnapshot`] of the cluster.
//!
//! 1. **Claims** (`preempt/claims.rs`). A job that preempted in an earlier pass starts if its
//!    victims have gone, and otherwise keeps what it has claimed.
//! 2. **Owners** (`preempt/owners.rs`). Jobs take what their accounts own or they have
//!    booked, and stop guests for it.
//! 3. **Everyone, in order** ([`Pass::serve_queues`]). For one job after another:
//!    1. *Pick* the next job (`order/`, through `Pass::next_turn`). One user's jobs that ask for
//!       the same form a queue, and when the first of a queue must wait, so must the rest.
//!    2. *Check* its booking, its singleton dependency and its array's throttle (`gates.rs`).
//!    3. *Place* it (`place/`): apply the limits, find the nodes that it fits now, drop those where
//!       it would delay a reservation, and take the one with the best score. A job also waits if
//!       it would take a reserved part of a limit (`reserve/limits.rs`).
//!    4. If there is none, *preempt* (`preempt/`): find the cheapest set of running jobs that it may
//!       stop, and claim their place.
//!    5. If there is none, *reserve* (`reserve/`): the first few waiting jobs keep the earliest room
//!       that they can have. A later job overtakes them only if it ends in time, which is backfill.
//! 4. **Kept turns** (`order/kept_turns.rs`). Note which waiting jobs keep their turn for the next
//!    pass.
//!
//! `decide.rs` joins steps 3.3 and 3.4 and books the result. `table/` holds the jobs and their
//! indexes, `predict.rs` estimates how long jobs run, and `shape_filter.rs` lets step 3.1 skip the
//! queues that cannot start, which only saves time. `allot.rs` is no part of a pass: it chooses the
//! cards of each booking. `budgets.rs` says what is used of each budget.
//!
//! # Words
//!
//! | Word | Means |
//! |---|---|
//! | Record | A `Job` value. It stands for one job, or for a range of an array's tasks. |
//! | A job's `place` | Its number in the order of arrival. To *place* a job is to choose its nodes. |
//! | Class | A job's partition tier and QOS priority. A higher class goes first, and may preempt. |
//! | Rank | In `order/`, a job's standing within its class. Elsewhere, the index of one part of a job on several nodes. |
//! | Share | What an account owns of a node, or a booking does while it is in force. A job on its own account's share is an *owner's job*, and one on another's is a *guest*. Fair share and `--share` are other things. |
//! | Holding | What one part of a running job holds on its node |
//! | Claim | The room that a job has preempted for, stored in its record until it starts |
//!
//! # Where a change goes
//!
//! | To add | Change |
//! |---|---|
//! | A rule of order | `QueueOrder::rank_of`. Within a queue jobs go by arrival only, so a rule that tells one user's jobs apart must be part of `QueueKey`. Give such a rule its time in `Inputs::due`, as `short-first` does: promotions and `why` compare that too, and `QueueOrder::admit` must then open every queue. `explain/rules.rs` tells users which rule put a job first. |
//! | A condition on nodes | [`PlacementRequest::fit`], with a `Misfit` that says what was short. |
//! | A preference among nodes | `place/score.rs`; among one node's cards, `place/cards.rs`. |
//! | A kind of preemption | A `PreemptionKind`, its victims in `VictimSearch::may_take_from`, and an attempt in `Pass::best_preemption`. `Pass::preempt`, `Config::has_preemptors` and `PreemptableRoom::of` skip jobs that cannot preempt, so they must know of it. |
//! | A fact that a pass lacks, such as a run's idle time | A field of [`Inputs`]. The state must ask for a pass when the fact changes, and must store the fact, or a restart would change decisions. |
//! | A reason to wait | A [`Wait`]. The compiler then lists the places that word it. |
//!
//! # Invariants
//!
//! A job preempts only for a start. It claims all that it needs as it stops its victims, nothing
//! comes before a claim, and the claim is checked by the same [`PlacementRequest::fit`] that made
//! it. An owner that arrives in the meantime lets the claimant start, and reclaims then.
//!
//! The caller repeats the pass until it decides nothing, and that ends. Claims lapse only before the
//! first pass, and a start that follows a claim is never taken back, so each job claims at most
//! once. Any other start is taken back only by a new claim, so there are only so many starts.

mod allot;
mod budgets;
mod decide;
mod gates;
mod inputs;
mod order;
mod outcome;
mod place;
mod predict;
mod preempt;
mod reserve;
mod shape_filter;
mod snapshot;
mod table;

pub(crate) use allot::{Allotment, CardAt, Conflict};
pub(crate) use budgets::Budgets;
pub use budgets::Spending;
pub use inputs::KeptCard;
pub(crate) use inputs::{Inputs, Unviable};
pub(crate) use order::fairshare::Ledger;
pub use order::fairshare::PartyUse;
pub use order::kept_turns::{KeptTurn, KeptTurns};
pub(crate) use order::{QueueOrder, lowest_class};
pub(crate) use outcome::{Blocked, Outcome, Wait};
pub(crate) use place::fit::{Misfit, Offer, PlacementRequest};
pub(crate) use place::limits::{Breach, LimitUsage, counts_against, of_request, share_of};
pub(crate) use place::ownership::Ownership;
pub use predict::PastRun;
pub(crate) use reserve::plan::{Reserved, Start};
pub(crate) use snapshot::{Claimed, PassSnapshot};
pub(crate) use table::queues::{Queue, QueueKey};
pub(crate) use table::{JobRecords, records_between};

use crate::job::JobId;
use crate::prelude::*;
use crate::units::Time;
use reserve::WaitingJobs;
use shape_filter::ShapeFilter;

struct Pass<'a> {
    inputs: Inputs<'a>,
    now: Time,
    snapshot: PassSnapshot<'a>,
    order: QueueOrder<'a>,
    waiting: WaitingJobs<'a>,
    /// Only a quick pass has a filter.
    filter: Option<ShapeFilter<'a>>,
}

/// A pass that gives a reason for every queue. Also returns what is then set aside for preemptors
/// and for waiting jobs, in that order.
pub(crate) fn full_pass(inputs: Inputs<'_>, now: Time) -> (Outcome<'_>, Vec<Reserved>) {
    let (outcome, mut waiting) = Pass::new(inputs, PassSnapshot::new(inputs, now), None).run();
    let snapshot = &outcome.snapshot;
    let reserved = snapshot.reserved_by_claims().chain(waiting.reservations(snapshot)).collect();
    (outcome, reserved)
}

/// A pass with the same decisions and no reasons, which skips the queues that cannot start.
pub(crate) fn quick_pass(inputs: Inputs<'_>, now: Time) -> Outcome<'_> {
    let snapshot = PassSnapshot::new(inputs, now);
    let mut filter = ShapeFilter::new(inputs, &snapshot);
    if inputs.jobs.claimants().next().is_none() && filter.is_empty(&snapshot) {
        return Outcome { snapshot, lapsed: Vec::new(), turns: None, blocked_queues: Vec::new() };
    }
    Pass::new(inputs, snapshot, Some(filter)).run().0
}

/// The jobs whose claims can no longer be met.
pub(crate) fn lapsed_claims(inputs: Inputs, now: Time) -> Vec<JobId> {
    if inputs.jobs.claimants().next().is_none() {
        return Vec::new();
    }
    Pass::new(inputs, PassSnapshot::new(inputs, now), None).honour_claims()
}

impl<'a> Pass<'a> {
    fn new(
        inputs: Inputs<'a>,
        snapshot: PassSnapshot<'a>,
        filter: Option<ShapeFilter<'a>>,
    ) -> Self {
        let now = snapshot.now;
        let waiting = WaitingJobs::new(&snapshot);
        Pass { inputs, now, snapshot, order: QueueOrder::new(inputs, now), waiting, filter }
    }

    fn run(mut self) -> (Outcome<'a>, WaitingJobs<'a>) {
        let had_room = match &self.filter {
            Some(filter) => filter.with_room.clone(),
            None => ShapeFilter::new(self.inputs, &self.snapshot).with_room,
        };
        // 1. Claims.
        let lapsed = self.honour_claims();
        // 2. Owners.
        self.serve_owners();
        // 3. Everyone, in order.
        let blocked_queues = self.serve_queues();
        // 4. Kept turns.
        let turns = (!had_room.is_empty()).then(|| self.turns_to_keep(&had_room));
        (Outcome { snapshot: self.snapshot, lapsed, turns, blocked_queues }, self.waiting)
    }

    fn serve_queues(&mut self) -> Vec<(&'a QueueKey, Blocked<'a>)> {
        let mut blocked_queues = Vec::new();
        self.order.admit(|_| true);
        // 3.1. Pick.
        while let Some(turn) = self.next_turn() {
            // 3.2 to 3.4. Check the gates, then place or preempt.
            let decided = match self.check_gates(turn.job, turn.offset) {
                Ok(()) => self.decide(turn),
                Err(wait) => Err(Blocked { wait, placement: None }),
            };
            let blocked = match decided {
                Ok(decision) => {
                    self.carry_out(turn, decision);
                    continue;
                }
                Err(blocked) => blocked,
            };
            self.skip_like_jobs(turn, &blocked);
            if blocked.wait == Wait::Singleton {
                self.order.skip_record(turn);
            } else if !turn.is_last() {
                self.order.step_down(turn);
            } else {
                // 3.5. Reserve.
                self.reserve(turn, &blocked);
                if self.filter.is_none() {
                    blocked_queues.push((turn.key, blocked));
                }
            }
        }
        blocked_queues
    }
}
