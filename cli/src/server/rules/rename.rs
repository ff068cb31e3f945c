//! Putting a node's new name in `rota.toml`, with the file's comments kept.

use anyhow::Result;
use rota_core::hostlist::{compress, expand};
use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{DocumentMut, Item, Key, KeyMut, TableLike, Value};

/// The keys whose values list nodes.
const LIST_KEYS: [&str; 2] = ["node", "nodes"];

#[derive(Clone, Copy)]
struct Rename<'a> {
    old: &'a str,
    new: &'a str,
}

pub fn renamed(text: &str, old: &str, new: &str) -> Result<String> {
    let mut document: DocumentMut =
        text.trim_start_matches('\u{feff}').replace("\r\n", "\n").parse()?;
    let mut rename = Rename { old, new };
    if let Some(tables) = document.get_mut("nodes").and_then(Item::as_table_like_mut) {
        rename.table_among(tables);
    }
    rename.visit_document_mut(&mut document);
    let edited = document.to_string();
    Ok(if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited })
}

/// Gives the node a copy of the table that it shares with others, if it shares one.
pub fn split_off(document: &mut DocumentMut, node: &str) {
    if let Some(tables) = document.get_mut("nodes").and_then(Item::as_table_like_mut)
        && !tables.contains_key(node)
    {
        Rename { old: node, new: node }.table_among(tables);
    }
}

impl Rename<'_> {
    /// The other names of a list such as `ws[1-3]`, if it has the old one.
    fn others_in(self, list: &str) -> Option<Vec<String>> {
        let mut names = expand(list).ok()?;
        names.remove(names.iter().position(|name| name == self.old)?);
        Some(names)
    }

    /// A node that shares a table with others gets a copy of it.
    fn table_among(self, tables: &mut dyn TableLike) -> Option<()> {
        let (key, others) = tables
            .iter()
            .find_map(|(list, _)| Some((tables.key(list)?.clone(), self.others_in(list)?)))?;
        let table = tables.remove(&key)?;
        let kept = (!others.is_empty()).then(|| compress(&others));
        for name in kept.into_iter().chain([self.new.into()]) {
            let key = Key::new(name).with_leaf_decor(key.leaf_decor().clone());
            tables.entry_format(&key).or_insert(table.clone());
        }
        Some(())
    }

    fn in_value(self, value: &mut Value) {
        if let Value::Array(lists) = value {
            lists.iter_mut().for_each(|list| self.in_value(list));
        } else if let Some(mut names) = value.as_str().and_then(|list| self.others_in(list)) {
            names.push(self.new.into());
            let decor = value.decor().clone();
            *value = compress(&names).into();
            *value.decor_mut() = decor;
        }
    }
}

impl VisitMut for Rename<'_> {
    fn visit_table_like_kv_mut(&mut self, key: KeyMut<'_>, item: &mut Item) {
        if LIST_KEYS.contains(&key.get())
            && let Some(value) = item.as_value_mut()
        {
            self.in_value(value);
        }
        visit_mut::visit_table_like_kv_mut(self, key, item);
    }
}

#[cfg(test)]
#[test]
fn tables_and_lists_get_the_new_name_and_keep_their_comments() {
    let text = "# Pat's\n[nodes.ws2] # upstairs\nweight = 2\n[partitions.a]\nnodes = 'ws[1-3]' # all\n\
        [[owners]]\naccount = 'ws2'\nnode = ['ws2']\n";
    let expected = text
        .replace("nodes.ws2", "nodes.owl")
        .replace("'ws[1-3]'", "\"ws[1,3],owl\"")
        .replace("['ws2']", "[\"owl\"]");
    assert_eq!(renamed(text, "ws2", "owl").unwrap(), expected);
    assert_eq!(
        renamed("[nodes.'ws[1-3]']\r\nweight = 2\r\n", "ws3", "owl").unwrap(),
        "[nodes.\"ws[1-2]\"]\r\nweight = 2\r\n[nodes.owl]\r\nweight = 2\r\n"
    );
}
