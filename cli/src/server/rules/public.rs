//! The rules as anyone may see them. A hook, a login or a comment can hold a secret.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{Array, DocumentMut, Item, KeyMut, Table, Value};
use tracing::warn;

/// Keeps all that bears on scheduling.
pub fn redacted(text: &str) -> Result<String> {
    let mut document = parse(text)?;
    document.remove("notify");
    if let Some(policy) = document.get_mut("policy").and_then(Item::as_table_like_mut) {
        policy.remove("source");
    }
    let partitions = document.get_mut("partitions").and_then(Item::as_table_like_mut);
    for (_, partition) in partitions.into_iter().flat_map(|partitions| partitions.iter_mut()) {
        let forward = partition
            .as_table_like_mut()
            .and_then(|table| table.get_mut("forward")?.as_table_like_mut());
        if let Some(forward) = forward {
            forward.insert("via", Array::from_iter(["false"]).into());
            forward.remove("setup");
        }
    }
    Uncomment.visit_document_mut(&mut document);
    document.set_trailing("");
    Ok(document.to_string())
}

/// The text without its `[notify]` table, and that table.
pub fn split_off_notify(text: &str) -> (String, Option<String>) {
    let mut document = parse(text).unwrap_or_default();
    let Some(table) = document.remove("notify") else { return (text.into(), None) };
    (document.to_string(), table.into_value().ok().map(|table| table.to_string()))
}

fn parse(text: &str) -> Result<DocumentMut> {
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").parse()?)
}

/// Takes away other users' right to read a file with a webhook's URL, or a token in a command.
pub fn keep_private(path: &Path) {
    let mode = path.metadata().map_or(0, |found| found.permissions().mode());
    if mode & 0o004 != 0
        && std::fs::set_permissions(path, PermissionsExt::from_mode(mode & !0o044)).is_ok()
    {
        warn!(
            "{} may have a secret under [notify], so other users may no longer read it",
            path.display()
        );
    }
}

struct Uncomment;

impl VisitMut for Uncomment {
    fn visit_table_mut(&mut self, table: &mut Table) {
        table.decor_mut().clear();
        visit_mut::visit_table_mut(self, table);
    }

    fn visit_table_like_kv_mut(&mut self, mut key: KeyMut<'_>, item: &mut Item) {
        key.leaf_decor_mut().clear();
        key.dotted_decor_mut().clear();
        visit_mut::visit_table_like_kv_mut(self, key, item);
    }

    fn visit_value_mut(&mut self, value: &mut Value) {
        value.decor_mut().clear();
        if let Value::Array(list) = value {
            list.set_trailing("");
        }
        visit_mut::visit_value_mut(self, value);
    }
}

#[cfg(test)]
#[test]
fn no_hook_login_or_comment_is_left() {
    let text = "# secret\n[cluster] # secret\n# secret\nadmins = [ # secret\n'pat', # secret\n] # secret\n\
        [notify]\ncommand = 'secret'\n[partitions.a.forward]\nvia = ['secret']\nsetup = 'secret'\n\
        # secret\n[[owners]]\n# secret\nlimits.total = 1\n# secret\n";
    let left = redacted(text).unwrap();
    assert!(
        !left.contains("secret") && left.contains("'pat'") && left.contains("[[owners]]"),
        "{left}"
    );
}
