//! TOML values that are read with the same parsers as the command line.

use core::marker::PhantomData;

use serde::de::{Deserializer, Error, SeqAccess, Visitor};

use crate::prelude::*;
use crate::units::Span;

/// A string or a number, parsed as `T`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Text<T>(pub T);

/// A duration. A bare number is refused: Slurm would read it as minutes, most people as seconds.
pub(crate) type Lapse = Text<WithUnit>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct WithUnit(Span);

/// One value, or a list of them.
#[derive(Clone, Debug)]
pub(crate) struct OneOrMany<T>(pub Vec<T>);

/// The value inside an optional [`Text`].
pub(crate) fn given<T>(text: Option<Text<T>>) -> Option<T> {
    text.map(|text| text.0)
}

impl Lapse {
    pub fn span(self) -> Span {
        self.0.0
    }
}

impl FromStr for WithUnit {
    type Err = String;

    fn from_str(text: &str) -> Result<WithUnit, String> {
        match text.parse::<u64>() {
            Ok(1..) => Err(format!("{text} needs a unit; write \"{text}s\" or \"{text}m\"")),
            _ => text.parse().map(WithUnit),
        }
    }
}

/// Visits a scalar, or a list of scalars if `.0` allows.
struct Scalars<T>(bool, PhantomData<T>);

impl<'de, T: FromStr<Err: Display>> Visitor<'de> for Scalars<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.0 { "a string or a list of strings" } else { "a string or a number" })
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
        if !self.0 {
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
        let mut one = from.deserialize_any(Scalars(false, PhantomData))?;
        one.pop().map(Text).ok_or_else(|| Error::custom("a value is missing"))
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Scalars(true, PhantomData)).map(OneOrMany)
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        OneOrMany(Vec::new())
    }
}
