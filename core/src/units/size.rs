use super::{scaled, split_number};
use crate::prelude::*;

const GIB: u64 = 1024;

/// The sizes, in G, that cards are sold as.
const SOLD_AS_GIB: [u64; 29] = [
    1, 2, 3, 4, 5, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 128, 141, 144,
    180, 186, 192, 256, 288,
];

/// ECC and the driver take some of a card's memory. A T4 keeps the least: 15079M of 16G.
const MIN_PERCENT_OF_SOLD: u64 = 92;

/// An amount of memory, in mebibytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mib(pub u64);

/// A request for memory on each card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vram {
    pub size: Mib,
    /// The size was written in whole G, so it may be the size that the card is sold as.
    pub whole_gib: bool,
}

impl Mib {
    pub const MAX: Mib = Mib(1 << 40);

    /// The size on the box of a card that reports this much memory.
    pub fn sold_as(self) -> Option<Mib> {
        let sold = SOLD_AS_GIB.iter().map(|gib| gib * GIB).find(|&sold| sold >= self.0)?;
        (self.0 * 100 >= sold * MIN_PERCENT_OF_SOLD).then_some(Mib(sold))
    }

    /// The size, short enough for a table: a tenth of a G is the finest step, rounded down.
    pub fn rough(self) -> String {
        match (self.0 / GIB, self.0 % GIB * 10 / GIB) {
            (0, _) => self.to_string(),
            (gib, tenths @ 1..) if gib < 100 => format!("{gib}.{tenths}G"),
            (gib, _) => format!("{gib}G"),
        }
    }

    /// A card's memory as people know it, and as it is: `24G (24564M)`.
    pub fn as_card(self) -> String {
        match self.sold_as() {
            Some(sold) if sold != self => format!("{sold} ({self})"),
            _ => self.to_string(),
        }
    }
}

impl Vram {
    pub(crate) fn is_met_by(self, card: Mib) -> bool {
        card >= self.size || (self.whole_gib && card.sold_as() == Some(self.size))
    }
}

impl Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            mib if mib > 0 && mib % GIB == 0 => write!(f, "{}G", mib / GIB),
            mib => write!(f, "{mib}M"),
        }
    }
}

impl Display for Vram {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.whole_gib { self.size.fmt(f) } else { write!(f, "{}M", self.size.0) }
    }
}

/// A bare number is in M.
impl FromStr for Mib {
    type Err = String;

    fn from_str(text: &str) -> Result<Mib, String> {
        parse(text, 1).map(|(size, _)| size)
    }
}

/// A bare number is in M, or in G below 1,000: no card has 24M. Some Slurm sites count a card's
/// memory in bytes, so a number from 2^26 on is that: no card has 64T.
impl FromStr for Vram {
    type Err = String;

    fn from_str(text: &str) -> Result<Vram, String> {
        const MIN_BYTES: u64 = 1 << 26;
        if let Ok(bytes @ MIN_BYTES..) = text.trim().parse::<u64>() {
            let size = Mib(bytes.div_ceil(1 << 20));
            if size <= Mib::MAX {
                return Ok(Vram { size, whole_gib: size.0.is_multiple_of(GIB) });
            }
        }
        let small = scaled(text.trim(), 1).is_some_and(|number| number < 1000);
        match parse(text, if small { GIB } else { 1 })? {
            (Mib(0), _) => Err("GPU memory must be more than 0".into()),
            (size, in_gib) => Ok(Vram { size, whole_gib: in_gib && size.0 % GIB == 0 }),
        }
    }
}

/// The size, and whether it was written in G.
fn parse(text: &str, bare_unit_mib: u64) -> Result<(Mib, bool), String> {
    let invalid = || format!("`{text}` is not a size; write 24G, 1.5G or 38000M");
    let (number, suffix) = split_number(text.trim());
    let unit_kib = match &*suffix.trim_start().to_ascii_lowercase() {
        "" => bare_unit_mib << 10,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 1 << 10,
        "g" | "gb" | "gib" => 1 << 20,
        "t" | "tb" | "tib" => 1 << 30,
        _ => return Err(invalid()),
    };
    let size = Mib(scaled(number, unit_kib).ok_or_else(invalid)?.div_ceil(1024));
    if size > Mib::MAX {
        return Err(format!("`{text}` is more memory than any machine has"));
    }
    Ok((size, unit_kib == 1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn met(request: &str, card_mib: u64) -> bool {
        request.parse::<Vram>().unwrap().is_met_by(Mib(card_mib))
    }

    #[test]
    fn sizes_are_binary() {
        for (text, mib) in [
            ("24G", 24576),
            ("24GB", 24576),
            ("24 GiB", 24576),
            ("1.5g", 1536),
            ("38000M", 38000),
            ("500", 500),
            ("1k", 1),
            ("1T", 1 << 20),
        ] {
            assert_eq!(text.parse(), Ok(Mib(mib)), "{text}");
        }
        for text in ["", "G", "-1G", "1,5G", "24X", "1e3", "99999999999999999999999T"] {
            assert!(text.parse::<Mib>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_huge_number_is_a_cards_memory_in_bytes() {
        for (text, size) in [("42949672960", "40G"), ("34089730048", "32511M"), ("81559", "81559M")]
        {
            assert_eq!(text.parse::<Vram>().unwrap().to_string(), size);
        }
    }

    #[test]
    fn whole_g_matches_the_size_on_the_box() {
        for (request, card) in
            [("24G", 24564), ("24G", 23028), ("80G", 81559), ("16G", 15109), ("141G", 143_771)]
        {
            assert!(met(request, card), "{request} on {card}");
        }
        assert!(met("24", 24564));
        assert!(met("144G", 146_831) && !met("144G", 143_771));
    }

    #[test]
    fn other_figures_are_exact() {
        for (request, card) in [("24576M", 24564), ("23G", 23028), ("24G", 22528), ("41G", 40536)] {
            assert!(!met(request, card), "{request} on {card}");
        }
    }
}
