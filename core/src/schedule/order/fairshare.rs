//! Fair share: who has used least for their shares goes first, at each level of the account tree.
//!
//! An account's standing depends only on its own totals, never on which of its jobs ran. That is
//! why a promotion inside it costs nobody outside a turn.

use core::cmp::Ordering;

use smallvec::SmallVec;

use crate::config::{Config, Zone};
use crate::job::{Job, Request, Run, Spec};
use crate::prelude::*;
use crate::schedule::predict::MAX_PAST_RUNS;
use crate::schedule::{Inputs, PastRun, Spending};
use crate::units::{Mib, Span, Time};

/// A card weighs as much as this many CPUs.
pub(crate) const GPU_WEIGHT: u64 = 32;
/// A shared job weighs as its fraction of a card of this size, whichever card it gets.
const USUAL_CARD: Mib = Mib(24 * 1024);

/// A running job counts this much more than it has run, so that turns alternate within a pass.
const RUNNING_BONUS: Span = Span::from_secs(3600);

/// Use decays in this many steps for each half-life, by 2^(-1/32) in each.
const STEPS: u64 = 32;
const STEP_FACTOR: (u128, u128) = (64_132, 65_536);

/// An account with all below it, or one user in an account.
pub(crate) type Party = (Name, Option<Name>);

/// What one party has used so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartyUse {
    pub account: Name,
    pub user: Option<Name>,
    /// CPU milliseconds, or their worth in GPU time, as of `at`.
    pub amount: u64,
    pub at: Time,
    /// The party's last start that overtook nobody.
    pub last_turn: Time,
    /// A user's last runs, oldest first.
    pub runs: Vec<PastRun>,
    /// What a user's runs count towards budgets. Format version 1 lacks this field.
    pub spendings: Option<Vec<Spending>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    uses: BTreeMap<Party, PartyUse>,
    /// The parties whose entries the driver has yet to store, some perhaps twice.
    changed: Vec<Party>,
}

/// The parties that a job's use is booked to, from the top of the tree down.
fn parties<'a>(config: &'a Config, spec: &'a Spec) -> impl Iterator<Item = Party> {
    let accounts =
        config.accounts.lineage(&spec.account).iter().rev().map(|name| (name.clone(), None));
    accounts.chain([(spec.account.clone(), Some(spec.user.clone()))])
}

fn blank((account, user): &Party) -> PartyUse {
    PartyUse { account: account.clone(), user: user.clone(), ..PartyUse::default() }
}

fn weight(request: &Request) -> u64 {
    card_weight(request) + u64::from(request.cpus) * u64::from(request.nodes)
}

pub(crate) fn card_weight(request: &Request) -> u64 {
    let of_each = request
        .slice()
        .map_or(GPU_WEIGHT, |size| (GPU_WEIGHT * size.0).div_ceil(USUAL_CARD.0).min(GPU_WEIGHT));
    u64::from(request.gpus) * of_each
}

/// What a run counts for at its end. Its early part has decayed by then; this form follows that
/// curve to within a quarter, and needs no exponential.
fn worth(request: &Request, ran: Span, half_life: Span) -> u64 {
    let ran = u128::from(ran.0);
    let mean_life = u128::from(half_life.0) * 1443 / 1000;
    weight(request).saturating_mul((ran - ran * ran / (ran + mean_life).max(1)) as u64)
}

impl PartyUse {
    fn amount_at(&self, now: Time, half_life: Span) -> u64 {
        let step = (half_life.0 / STEPS).max(1);
        let steps = (now.0 / step).saturating_sub(self.at.0 / step);
        let halved = self.amount.checked_shr((steps / STEPS).min(64) as u32).unwrap_or(0);
        (0..steps % STEPS)
            .fold(halved, |left, _| (u128::from(left) * STEP_FACTOR.0 / STEP_FACTOR.1) as u64)
    }
}

impl Ledger {
    pub fn restore(uses: impl IntoIterator<Item = PartyUse>) -> Ledger {
        let uses =
            uses.into_iter().map(|entry| ((entry.account.clone(), entry.user.clone()), entry));
        Ledger { uses: uses.collect(), changed: Vec::new() }
    }

    /// What is left of each party's use, in CPU seconds.
    pub fn seconds(&self, config: &Config, now: Time) -> BTreeMap<Party, u64> {
        let left = |entry: &PartyUse| entry.amount_at(now, config.scheduler.half_life) / 1000;
        self.uses.iter().map(|(party, entry)| (party.clone(), left(entry))).collect()
    }

    pub fn note_turn(&mut self, config: &Config, spec: &Spec, now: Time) {
        self.edit(config, spec, |entry| entry.last_turn = now);
    }

    /// A run that came to its `own_end` is remembered for predictions.
    pub fn charge(&mut self, config: &Config, spec: &Spec, ran: Span, own_end: bool, now: Time) {
        let half_life = config.scheduler.half_life;
        let worth = worth(&spec.request, ran, half_life);
        self.edit(config, spec, |entry| {
            entry.amount = entry.amount_at(now, half_life).saturating_add(worth);
            entry.at = now;
            if own_end && entry.user.is_some() {
                entry.runs.drain(..entry.runs.len().saturating_sub(MAX_PAST_RUNS - 1));
                entry.runs.push(PastRun::of(&spec.request, ran));
            }
        });
    }

    /// Books an ended run for budgets.
    pub fn spend(&mut self, spec: &Spec, run: &Run, now: Time, zone: &Zone) {
        let party = (run.account.clone(), Some(spec.user.clone()));
        let entry = self.uses.entry(party.clone()).or_insert_with_key(blank);
        Spending::add(entry.spendings.get_or_insert_default(), spec, run, now, zone);
        self.changed.push(party);
    }

    /// Every sum for budgets, with its account and user.
    pub fn spendings(&self) -> impl Iterator<Item = (&Name, &Name, &Spending)> {
        self.uses.values().flat_map(|PartyUse { account, user, spendings, .. }| {
            spendings.iter().flatten().filter_map(move |sum| Some((account, user.as_ref()?, sum)))
        })
    }

    /// Gives empty sums to the users who have none although a run of theirs has ended since `from`,
    /// and returns those.
    pub fn begin_spendings(&mut self, from: Time) -> BTreeSet<Party> {
        let mut begun = BTreeSet::new();
        for (party, entry) in &mut self.uses {
            if entry.user.is_some() && entry.spendings.is_none() && entry.at > from {
                entry.spendings = Some(Vec::new());
                begun.insert(party.clone());
                self.changed.push(party.clone());
            }
        }
        begun
    }

    pub fn past(&self, spec: &Spec) -> &[PastRun] {
        let party = (spec.account.clone(), Some(spec.user.clone()));
        self.uses.get(&party).map_or(&[], |entry| &entry.runs)
    }

    pub fn shift(&mut self, millis: i64) {
        for (party, entry) in &mut self.uses {
            entry.at = entry.at.shifted(millis);
            entry.last_turn = entry.last_turn.shifted(millis);
            self.changed.push(party.clone());
        }
    }

    pub fn take_changed(&mut self) -> Vec<PartyUse> {
        let parties: BTreeSet<Party> = self.changed.drain(..).collect();
        parties.iter().map(|party| self.uses[party].clone()).collect()
    }

    pub fn forget_changes(&mut self) {
        self.changed.clear();
    }

    fn edit(&mut self, config: &Config, spec: &Spec, change: impl Fn(&mut PartyUse)) {
        for party in parties(config, spec) {
            match self.uses.get_mut(&party) {
                Some(entry) => change(entry),
                None => change(self.uses.entry(party.clone()).or_insert_with_key(blank)),
            }
            self.changed.push(party);
        }
    }
}

/// The parties that have jobs waiting, during one pass.
pub(crate) struct FairShareTree<'a> {
    config: &'a Config,
    now: Time,
    parties: Vec<PartyUsage<'a>>,
    /// Positions in `parties`.
    known: BTreeMap<PartyName<'a>, usize>,
    /// For each of the heads given to `new`, its parties from the top of the tree down.
    paths: Vec<SmallVec<[usize; 4]>>,
}

/// A user, if any, and an account. Users' names differ sooner.
type PartyName<'a> = (Option<&'a Name>, &'a Name);

struct PartyUsage<'a> {
    name: PartyName<'a>,
    parent: Option<usize>,
    shares: u64,
    used: u64,
    last_turn: Time,
    first_placed: Time,
    first_place: u64,
}

/// Ranks a party among its siblings, field by field. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// `Time::NEVER` unless the party has waited for `max_wait`.
    starving_since: Time,
    use_per_share: u64,
    last_turn: Time,
    place: u64,
}

impl<'a> FairShareTree<'a> {
    pub fn new(inputs: Inputs<'a>, now: Time, heads: impl Iterator<Item = &'a Job>) -> Self {
        let Inputs { config, ledger, jobs, .. } = inputs;
        let now = inputs.ordering_time(now);
        let (parties, known, paths) = Default::default();
        let mut fair_share = FairShareTree { config, now, parties, known, paths };
        for job in heads {
            let user = fair_share.enter(ledger, (Some(&job.spec.user), &job.spec.account));
            let mut path: SmallVec<[usize; 4]> = fair_share.upwards(user).collect();
            for &party in &path {
                let usage = &mut fair_share.parties[party];
                usage.first_placed = usage.first_placed.min(job.placed);
                usage.first_place = usage.first_place.min(job.place);
            }
            path.reverse();
            fair_share.paths.push(path);
        }
        for (job, run) in jobs.running().filter_map(|job| Some((job, job.current_run()?))) {
            fair_share.count_running(&job.spec, now - run.start, false);
        }
        fair_share
    }

    /// Adds the party and those above it, unless they are known.
    fn enter(&mut self, ledger: &Ledger, name @ (user, account): PartyName<'a>) -> usize {
        if let Some(&known) = self.known.get(&name) {
            return known;
        }
        let accounts = &self.config.accounts;
        let above = accounts.lineage(account).get(usize::from(user.is_none()));
        let parent = above.map(|above| self.enter(ledger, (None, above)));
        let past = ledger.uses.get(&(account.clone(), user.cloned()));
        let shares = if user.is_none() { accounts.all.get(account) } else { None };
        self.parties.push(PartyUsage {
            name,
            parent,
            shares: shares.map_or(1, |account| account.shares.into()),
            used: past.map_or(0, |past| past.amount_at(self.now, self.config.scheduler.half_life)),
            last_turn: past.map_or(Time(0), |past| past.last_turn),
            first_placed: Time::NEVER,
            first_place: u64::MAX,
        });
        self.known.insert(name, self.parties.len() - 1);
        self.parties.len() - 1
    }

    fn upwards(&self, party: usize) -> impl Iterator<Item = usize> {
        core::iter::successors(Some(party), |&below| self.parties[below].parent)
    }

    pub fn count_running(&mut self, spec: &'a Spec, ran: Span, takes_turn: bool) {
        let used = worth(&spec.request, ran, self.config.scheduler.half_life)
            .saturating_add(weight(&spec.request) * RUNNING_BONUS.0);
        let lowest = self.known.get(&(Some(&spec.user), &spec.account)).or_else(|| {
            let mut lineage = self.config.accounts.lineage(&spec.account).iter();
            lineage.find_map(|account| self.known.get(&(None, account)))
        });
        let mut next = lowest.copied();
        while let Some(usage) = next.map(|party| &mut self.parties[party]) {
            usage.used = usage.used.saturating_add(used);
            usage.last_turn = if takes_turn { self.now } else { usage.last_turn };
            next = usage.parent;
        }
    }

    /// For each of the heads given to `new`, the rank of its user. Rank 0 goes first.
    pub fn ranks(&self) -> Vec<u64> {
        let key = |usage: &PartyUsage<'a>| (self.key(usage), usage.name.1, usage.name.0);
        let keys: Vec<(Key, &Name, Option<&Name>)> = self.parties.iter().map(key).collect();
        let compare = |one: usize, other: usize| {
            let mut levels = self.paths[one].iter().zip(&self.paths[other]);
            let first_apart = levels.find(|(one, other)| one != other);
            first_apart.map_or(Ordering::Equal, |(&one, &other)| keys[one].cmp(&keys[other]))
        };
        let mut order: Vec<usize> = (0..self.paths.len()).collect();
        order.sort_unstable_by(|&one, &other| compare(one, other));
        let mut ranks = vec![0; order.len()];
        for (rank, alike) in (0..).zip(order.chunk_by(|&a, &b| self.paths[a] == self.paths[b])) {
            for &nth in alike {
                ranks[nth] = rank;
            }
        }
        ranks
    }

    /// Ageing goes by a party's wait for a turn, not by each job's: a long sweep would otherwise
    /// age as a whole, and fair share would turn into order of arrival.
    fn key(&self, usage: &PartyUsage) -> Key {
        let since = usage.last_turn.max(usage.first_placed);
        let starving_since =
            if self.now - since >= self.config.scheduler.max_wait { since } else { Time::NEVER };
        let is_user = usage.name.0.is_some();
        let place = if is_user || usage.used == 0 { usage.first_place } else { 0 };
        let use_per_share = usage.used.div_ceil(usage.shares);
        Key { starving_since, use_per_share, last_turn: usage.last_turn, place }
    }
}
