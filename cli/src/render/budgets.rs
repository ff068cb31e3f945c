//! What is left of each budget.

use anyhow::Result;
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
            Some(user) => user,
            None if per == "total" => "all together",
            None if follows_a_user => "each other user",
            None => "each user",
        };
        follows_a_user = user.is_some();
        let day = local(Time(0) + Span::from_secs(*renews)).strftime("%a %Y-%m-%d").to_string();
        let [max, used, left] = [max, used, left].map(ToString::to_string);
        table.row([scope.clone(), whom.into(), max, used, left, day]);
    }
    table.print()
}
