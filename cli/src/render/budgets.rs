//! What is left of each budget.

use anyhow::Result;
use rota_core::config::is_group;
use rota_core::units::{Span, Time};
use rota_core::view::BudgetView;

use super::table::Table;
use crate::sys::clock::local;

/// Prints nothing if there is no budget.
pub fn table(budgets: &[BudgetView]) -> Result<()> {
    let Some(BudgetView { period, .. }) = budgets.first() else { return Ok(()) };
    note!("Budgets for this {period}, in GPU hours:");
    let mut table = Table::new(["BUDGET", "FOR", "ALLOWED", "USED", "LEFT", "RENEWS"]);
    let mut follows_a_user = false;
    for BudgetView { scope, per, user, max, used, left, renews, .. } in budgets {
        let whom = match user {
            Some(group) if is_group(group) => format!("each other in {group}"),
            Some(user) => user.to_string(),
            None if per == "total" => "all together".into(),
            None if follows_a_user => "each other user".into(),
            None => "each user".into(),
        };
        follows_a_user = user.is_some();
        let day = local(Time(0) + Span::from_secs(*renews)).strftime("%a %Y-%m-%d").to_string();
        let [max, used, left] = [max, used, left].map(ToString::to_string);
        table.row([scope.clone(), whom, max, used, left, day]);
    }
    table.print()
}
