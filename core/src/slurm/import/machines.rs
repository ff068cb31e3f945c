//! Which machine a node of Slurm's is, and so what it is called in Rota.
//!
//! The server's node has its host's name. Any other has the name that it is invited under, so it can
//! keep Slurm's.

use super::report::{Place, Report};
use super::syntax::Field;
use crate::hostlist::check_node_name;
use crate::prelude::*;

/// What a node line says of where one node is.
pub(super) struct Whereabouts<'a> {
    pub name: &'a str,
    pub hostname: Option<&'a str>,
    pub address: Option<&'a str>,
    pub at: &'a Place,
}

#[derive(Default)]
pub(super) struct Machines {
    /// The name of the machine that imports, which is taken to be the server.
    this: String,
    /// The name and the address of Slurm's controller.
    controller: Vec<String>,
    /// Rota's name for each other machine, by its address or its host's name.
    others: BTreeMap<String, String>,
    pub has_server: bool,
}

impl Machines {
    /// `controller` is as `head` or `head(10.0.0.1)`.
    pub fn new(this: &str, controller: Option<&Field>) -> Machines {
        let words = controller.iter().flat_map(|field| field.value.split(['(', ')']));
        let controller = words.filter(|word| !word.is_empty()).map(str::to_owned).collect();
        Machines { this: this.into(), controller, ..Machines::default() }
    }

    /// The node's name in Rota, and its `address`. Nodes on one machine get the same name.
    pub fn place(&mut self, node: &Whereabouts, report: &mut Report) -> (String, Option<String>) {
        let host = node.hostname.unwrap_or(node.name);
        let name = match self.server_name(node).filter(|name| check_node_name(name).is_ok()) {
            Some(name) => {
                self.has_server = true;
                if name != node.name {
                    let text = format!(
                        "by its NodeName, NodeHostname or NodeAddr this is the server's own node, \
                         which has its host's name: {name}. Jobs that name the node must say so"
                    );
                    report.changed_on(node.name, node.at, text);
                }
                name
            }
            None => {
                let is_name = |address: &&str| !is_number(address);
                let alias = node.hostname.or(node.address.filter(is_name));
                if alias.is_some_and(|alias| !is_same(alias, node.name)) {
                    let text = "its NodeHostname or NodeAddr is another name; give Slurm's NodeName \
                        to `rota invite`, or on the server to `rota serve --name`";
                    report.changed_on(node.name, node.at, text);
                }
                let key = node.address.unwrap_or(host).to_lowercase();
                self.others.entry(key).or_insert_with(|| node.name.into()).clone()
            }
        };
        let address = node.address.or(node.hostname);
        let address = address.filter(|address| !is_loopback(address) && *address != name);
        (name, address.map(str::to_owned))
    }

    fn server_name(&self, node: &Whereabouts) -> Option<String> {
        let host = node.hostname.unwrap_or(node.name);
        let named = |word: &str| {
            if is_loopback(word) || is_same(word, &self.this) {
                return Some(self.this.clone());
            }
            let first = self.controller.first()?;
            let name = if is_loopback(first) || is_number(first) { &self.this } else { first };
            self.controller.iter().any(|own| is_same(own, word)).then(|| name.clone())
        };
        match (node.hostname, node.address) {
            (Some(_), Some(address)) if is_loopback(address) => named(host).or(Some(host.into())),
            _ => named(host).or_else(|| named(node.address?)),
        }
    }
}

fn is_number(host: &str) -> bool {
    host.parse::<core::net::IpAddr>().is_ok()
}

fn is_loopback(host: &str) -> bool {
    is_same(host, "localhost") || host.parse::<core::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// A name with a domain and one without can mean the same host.
fn is_same(one: &str, other: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        !is_number(long) && long.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(short))
    };
    one.eq_ignore_ascii_case(other) || is_short_for(one, other) || is_short_for(other, one)
}
