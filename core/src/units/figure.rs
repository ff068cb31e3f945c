use serde::{Deserializer, Serializer};

use crate::prelude::*;

/// A number in thousandths. In JSON it has a fraction only if it is not whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Figure(pub u64);

impl Figure {
    pub const fn whole(count: u32) -> Figure {
        Figure(count as u64 * 1000)
    }

    /// `1 GPU`, `0.25 GPUs`.
    pub fn of(self, noun: &str) -> String {
        format!("{self} {noun}{}", if self.0 == 1000 { "" } else { "s" })
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimal = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        f.pad(decimal.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match (to.is_human_readable(), self.0 % 1000) {
            (false, _) => to.serialize_u64(self.0),
            (true, 0) => to.serialize_u64(self.0 / 1000),
            (true, _) => to.serialize_f64(self.0 as f64 / 1000.0),
        }
    }
}

impl<'de> Deserialize<'de> for Figure {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Figure, D::Error> {
        if from.is_human_readable() {
            f64::deserialize(from).map(|number| Figure((number * 1000.0 + 0.5) as u64))
        } else {
            u64::deserialize(from).map(Figure)
        }
    }
}
