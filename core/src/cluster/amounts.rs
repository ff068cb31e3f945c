//! Resource vectors: one number for each resource of a node, in these slots.
//!
//! | Slot | Holds |
//! |---|---|
//! | [`CPUS`], [`MEM`] | CPUs, and host memory in MiB |
//! | from [`FIRST_GRES`] | A count for each of the node's `gres`, at `Node::gres_slot` |
//! | next | A count of whole cards for each class, at `Card::class` |
//! | last, once any job shares a card | MiB of each card, as `stock.rs` describes |

use core::ops::{AddAssign, Deref, DerefMut, SubAssign};

use smallvec::SmallVec;

pub(crate) const CPUS: usize = 0;
pub(crate) const MEM: usize = 1;
pub(crate) const FIRST_GRES: usize = 2;

/// How much of each of one node's resources, indexed by slot, as `free[CPUS]`. An amount is
/// negative when running jobs hold more than a node has after it shrank.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Amounts(pub SmallVec<[i64; 4]>);

/// The derived `Clone` would copy amount by amount.
impl Clone for Amounts {
    fn clone(&self) -> Amounts {
        Amounts::of(&self.0)
    }
}

impl Amounts {
    pub fn of(amounts: &[i64]) -> Amounts {
        Amounts(SmallVec::from_slice(amounts))
    }

    pub fn zero(width: usize) -> Amounts {
        Amounts(SmallVec::from_elem(0, width))
    }

    /// Lowers each amount to the other's, where that is lower.
    pub fn cap(&mut self, other: &[i64]) {
        for (mine, &other) in self.iter_mut().zip(other) {
            *mine = other.min(*mine);
        }
    }

    pub fn less(&self, other: &Amounts) -> Amounts {
        let mut rest = self.clone();
        rest -= other;
        rest
    }
}

impl Deref for Amounts {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.0
    }
}

impl DerefMut for Amounts {
    fn deref_mut(&mut self) -> &mut [i64] {
        &mut self.0
    }
}

impl AddAssign<&Amounts> for Amounts {
    fn add_assign(&mut self, other: &Amounts) {
        for (mine, other) in self.iter_mut().zip(&other.0) {
            *mine += other;
        }
    }
}

impl SubAssign<&Amounts> for Amounts {
    fn sub_assign(&mut self, other: &Amounts) {
        for (mine, other) in self.iter_mut().zip(&other.0) {
            *mine -= other;
        }
    }
}
