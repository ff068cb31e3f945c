//! TOML values that are read with the same parsers as the command line.

use core::marker::PhantomData;

use serde::de::{Deserializer, Error, SeqAccess, Visitor};

use crate::prelude::*;
use crate::units::Span;

/// A string or a number, parsed as `T`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Text<T>(pub T);

/// A duration in TOML. A bare number is refused: to Slurm it is minutes, to most people seconds.
pub(crate) type SpanText = Text<SpanWithUnit>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SpanWithUnit(Span);

/// A duration, or `forever` or `never`.
#[derive(Clone, Copy)]
pub(super) struct SpanOrNever(pub Option<Span>);

/// One value, or a list of them.
#[derive(Clone, Debug)]
pub(crate) struct OneOrMany<T>(pub Vec<T>);

/// The value inside an optional [`Text`].
pub(crate) fn given<T>(text: Option<Text<T>>) -> Option<T> {
    text.map(|text| text.0)
}

impl<T: FromStr<Err: Display>> Text<T> {
    /// For `deserialize_with`, on a field of type `T`.
    pub fn parsed<'de, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        Text::deserialize(from).map(|text| text.0)
    }
}

impl SpanText {
    pub fn span(self) -> Span {
        self.0.span()
    }
}

impl SpanWithUnit {
    pub fn span(self) -> Span {
        self.0
    }
}

impl FromStr for SpanWithUnit {
    type Err = String;

    fn from_str(text: &str) -> Result<SpanWithUnit, String> {
        match text.parse::<u64>() {
            Ok(1..) => Err(format!("{text} needs a unit; write \"{text}s\" or \"{text}m\"")),
            _ => text.parse().map(SpanWithUnit),
        }
    }
}

impl FromStr for SpanOrNever {
    type Err = String;

    fn from_str(text: &str) -> Result<SpanOrNever, String> {
        match text {
            "forever" | "never" => Ok(SpanOrNever(None)),
            _ => text.parse().map(|SpanWithUnit(span)| SpanOrNever(Some(span))),
        }
    }
}

/// Visits a scalar, and also a list of scalars if `LIST` is set.
struct Scalars<T, const LIST: bool>(PhantomData<T>);

impl<'de, T: FromStr<Err: Display>, const LIST: bool> Visitor<'de> for Scalars<T, LIST> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if LIST { "a string or a list of strings" } else { "a string or a number" })
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![text.parse().map_err(E::custom)?])
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Vec<T>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Vec<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Vec<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        if !LIST {
            return Err(Error::invalid_type(serde::de::Unexpected::Seq, &self));
        }
        let mut values = Vec::new();
        while let Some(Text(value)) = list.next_element()? {
            values.push(value);
        }
        Ok(values)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut one = from.deserialize_any(Scalars::<T, false>(PhantomData))?;
        one.pop().map(Text).ok_or_else(|| Error::custom("a value is missing"))
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Scalars::<T, true>(PhantomData)).map(OneOrMany)
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        OneOrMany(Vec::new())
    }
}
