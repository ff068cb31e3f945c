//! Resource vectors.

use core::ops::{AddAssign, SubAssign};

use smallvec::SmallVec;

pub(crate) const CPUS: usize = 0;
pub(crate) const MEM: usize = 1;
/// The node's generic resources follow, then one count for each class of its cards, then
/// the slots for shared cards.
pub(crate) const FIRST_GRES: usize = 2;

/// How much of each of one node's resources. An amount is negative when running jobs hold more
/// than a node has after it shrank.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Amounts(pub SmallVec<[i64; 4]>);

/// The derived one would copy amount by amount.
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
        self.0.iter_mut().zip(other).for_each(|(mine, &other)| *mine = other.min(*mine));
    }

    pub fn less(&self, other: &Amounts) -> Amounts {
        let mut rest = self.clone();
        rest -= other;
        rest
    }
}

impl AddAssign<&Amounts> for Amounts {
    fn add_assign(&mut self, other: &Amounts) {
        self.0.iter_mut().zip(&other.0).for_each(|(mine, other)| *mine += other);
    }
}

impl SubAssign<&Amounts> for Amounts {
    fn sub_assign(&mut self, other: &Amounts) {
        self.0.iter_mut().zip(&other.0).for_each(|(mine, other)| *mine -= other);
    }
}
