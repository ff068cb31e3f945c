//! `sacct`.

mod fields;
mod select;
mod window;

use std::ffi::OsString;

use anyhow::{Result, bail};
use rota_core::job::MAX_STEPS;
use rota_core::slurm::Parsed;

use super::jobs::JobRow;
use super::output::{AccountingTable, print_field_names, print_states};
use super::steps::{self, StepRow};
use super::usage::Units;
use super::{bare_fault, fatal, fault, json, script};
use crate::client::Client;
use fields::Fields;
use select::Selection;

const OPTIONS: &str = "account/A= accounts>account= allclusters/L allocations/X allusers/a array associations/x= batch-script/B brief/b \
    clusters/M= cluster>clusters= completion/c constraints/C= delimiter= duplicates/D endtime/E= env-vars expand-patterns federation file/f= \
    flags/F= format/o= fields>format= group/g= gid>group= helpformat/e help-fields>helpformat helpreason helpstate \
    jobs/j= json? local long/l name= ncpus/I= \
    nnodes/i= noconvert nodelist/N= noheader/n parsable/p parsable2/P partition/r= qos/q= reason/R= starttime/S= state/s= timelimit-max/K= \
    timelimit-min/k= truncate/T units= use-local-uid user/u= uid>user= wckey/W= wckeys>wckey= whole-hetjob? yaml? help/h usage/U";

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, operands)) = super::parse("sacct", OPTIONS, words)? else { return Ok(0) };
    if parsed.has("helpformat") {
        return print_field_names(fields::ALL).map(|()| 0);
    } else if parsed.has("helpstate") {
        return print_states().map(|()| 0);
    }
    check(&parsed, &operands)?;
    let table = AccountingTable::new(&format(&parsed), fields::ALL, &parsed)
        .map_err(|name| fault(format!("Invalid field requested: \"{name}\"")))?;
    let (units, is_json) = (Units::of(&parsed)?, json::is_wanted(&parsed)?);
    let selection = Selection::new(&parsed)?;
    let client = Client::find()?;
    let rows = selection.rows(&client)?;
    if parsed.has("batch-script") || parsed.has("env-vars") {
        return print_inputs(&client, &parsed, &rows).map(|()| 0);
    }
    let steps_of = |row| steps_shown(&parsed, &selection, row);
    if is_json {
        json::sacct::print(rows.iter().map(|row| (row, steps_of(row))))?;
        return Ok(0);
    }
    let lines = rows.iter().flat_map(|row| {
        let own = selection.names(&row.job, None).then_some((row, None));
        own.into_iter().chain(steps_of(row).into_iter().map(move |step| (row, Some(step))))
    });
    let fields = Fields { units, window: parsed.has("truncate").then_some(selection.window) };
    table.print(lines, |(row, step), field| fields.value(row, step.as_ref(), field))?;
    Ok(0)
}

/// Refuses the options that cannot be honoured, alone or together.
fn check(parsed: &Parsed, operands: &[String]) -> Result<()> {
    if !operands.is_empty() {
        let mut error = fault("Unknown arguments:");
        error.lines.extend(operands.iter().map(|word| format!("error:  {word}")));
        bail!(error);
    }
    if parsed.has("completion") || parsed.has("file") {
        return Err(bare_fault("Slurm job completion is disabled"));
    }
    if parsed.has("helpreason") {
        bail!(fault("there is no list of reasons; `rota why JOB` explains that of a job"));
    }
    if parsed.has("associations") {
        bail!(fault("associations have no ids here; choose jobs with --accounts and --user"));
    }
    let wanted = match (parsed.has("batch-script"), parsed.has("env-vars")) {
        (false, false) => return Ok(()),
        (true, false) => "scripts",
        (false, true) => "environment",
        (true, true) => {
            bail!(fatal("Options --batch-script and --env-vars are mutually exclusive"))
        }
    };
    if !parsed.has("jobs") {
        bail!(fatal(format!(
            "When requesting job {wanted} you must also request specific jobs with the '-j' option."
        )));
    }
    Ok(())
}

/// The fields to show. Each option that names some adds to those before it.
fn format(parsed: &Parsed) -> String {
    let named = parsed.options.iter().filter_map(|(option, value)| match *option {
        "format" => Some(&**value),
        "brief" => Some(fields::BRIEF),
        "long" => Some(fields::LONG),
        _ => None,
    });
    let named: Vec<&str> = named.collect();
    if named.is_empty() {
        return std::env::var("SACCT_FORMAT").unwrap_or(fields::USUAL.into());
    }
    named.join(",")
}

fn steps_shown<'a>(parsed: &Parsed, selection: &Selection, row: &'a JobRow) -> Vec<StepRow<'a>> {
    if parsed.has("allocations") {
        return Vec::new();
    }
    let omitted = steps::omitted(row);
    if omitted > 0 {
        note!(
            "sacct: {omitted} steps of job {} are not listed: a run keeps at most {MAX_STEPS}",
            row.label()
        );
    }
    let mut all = steps::of(row);
    all.retain(|step| selection.shows(step));
    all
}

/// The accounts keep no job's environment, as is usual in Slurm too.
fn print_inputs(client: &Client, parsed: &Parsed, rows: &[JobRow]) -> Result<()> {
    for row in rows {
        if parsed.has("batch-script") {
            script::print(client, &row.label(), row.job.id)?;
        } else {
            say!("Environment used for {} (must be batch to display)", row.label());
            say!("{:-<80}\nNONE\n", "");
        }
    }
    Ok(())
}
