//! Where a key belongs that was written in the wrong table.

use toml::de::Deserializer;

use super::{File, limits};
use crate::prelude::*;

const HEADINGS: [&str; 15] = [
    "[cluster]",
    "[scheduler]",
    "[retention]",
    "[cards]",
    "[notify]",
    "[policy]",
    "[defaults]",
    "[nodes.NAME]",
    "[limits]",
    "[accounts.NAME]",
    "[users.NAME]",
    "[partitions.NAME]",
    "[qos.NAME]",
    "[[owners]]",
    "[[bookings]]",
];

/// As `under [cards]`. The parser itself is asked, so there is no second list of keys to keep.
pub(super) fn home_of(key: &str) -> Option<String> {
    let is_known_under = |heading: &str| {
        let text = format!("{heading}\n{} = 0", serde_json::Value::from(key));
        Deserializer::parse(&text).is_ok_and(|parser| {
            let read: Result<File, _> = File::deserialize(parser);
            !read.is_err_and(|error| error.message().starts_with("unknown field"))
        })
    };
    let tables: Vec<&str> =
        HEADINGS.into_iter().filter(|heading| is_known_under(heading)).collect();
    let homes = [
        limits::KEYS.contains(&key).then(|| format!("in a limit, as `limits.per_user.{key}`")),
        is_known_under("").then(|| "at the top level".into()),
        (!tables.is_empty()).then(|| format!("under {}", tables.join(" or "))),
    ];
    let homes: Vec<String> = homes.into_iter().flatten().collect();
    (!homes.is_empty()).then(|| homes.join(", or "))
}
