//! The `[cluster]` table: how nodes reach the server, and what is done when they stop doing so.

use core::net::SocketAddr;

use super::names::NameList;
use super::value::{OneOrMany, SpanOrNever, SpanText, Text, given};
use crate::prelude::*;
use crate::units::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    pub listen: Option<SocketAddr>,
    /// The address of the live page and the metrics.
    pub web: Option<SocketAddr>,
    /// How long a node may go unheard before it counts as silent.
    pub silent_after: Span,
    /// How long a node may be silent before its jobs may start elsewhere; `None` is never.
    pub give_up_after: Option<Span>,
    /// How long a job on several nodes waits for one that is silent.
    pub partner_wait: Span,
    /// How many failures in a row drain a node; 0 is never.
    pub drain_after: u32,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct ClusterTable {
    pub admins: Option<NameList>,
    pub bookers: Option<NameList>,
    pub name: Option<toml::Spanned<String>>,
    pub period: Option<Text<super::Period>>,
    listen: Option<Text<Address>>,
    web: Option<Text<Address>>,
    silent_after: Option<SpanText>,
    give_up_after: Option<Text<SpanOrNever>>,
    partner_wait: Option<SpanText>,
    drain_after: Option<u32>,
    #[serde(default)]
    same_folders: OneOrMany<Folder>,
}

#[derive(Clone, Copy)]
struct Address(SocketAddr);

impl ClusterTable {
    pub fn same_folders(&self) -> Vec<String> {
        self.same_folders.0.iter().map(|folder| folder.0.clone()).collect()
    }

    pub fn network(&self) -> Network {
        let silent_after = self.silent_after.map_or(Span::from_secs(15), SpanText::span);
        Network {
            listen: given(self.listen).map(|address| address.0),
            web: given(self.web).map(|address| address.0),
            silent_after: silent_after.max(Span::from_secs(1)),
            give_up_after: given(self.give_up_after).and_then(|wait| wait.0),
            partner_wait: self.partner_wait.map_or(Span::from_secs(45), SpanText::span),
            drain_after: self.drain_after.unwrap_or(5),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Address, String> {
        let numeric =
            text.strip_prefix("localhost:").map_or(text.into(), |port| format!("127.0.0.1:{port}"));
        numeric.parse().map(Address).map_err(|_| {
            format!("`{text}` is not an IP address and port; write both, as \"127.0.0.1:7000\"")
        })
    }
}

struct Folder(String);

impl FromStr for Folder {
    type Err = String;

    fn from_str(text: &str) -> Result<Folder, String> {
        if text.starts_with('/') && !text.contains('*') {
            Ok(Folder(text.into()))
        } else {
            Err(format!("`{text}` is not a folder's whole path; write it as \"/datasets\""))
        }
    }
}
