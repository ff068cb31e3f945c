//! A table of jobs: a CSV file, or what `sacct -P` prints.

use super::cells::{Numbers, is_blank};
use super::columns::{Field, Header};
use super::dates::{Date, DateOrder};
use super::rows::{self, Row};
use super::{Content, Dropped, TraceOptions};
use crate::job::{Begin, Gpus, JobOptions};
use crate::prelude::*;
use crate::sim::scenario::{SimJob, Work};
use crate::units::{Mib, Span, Time, TimeLimit};
use crate::words::{counted, listed, printable};

const DAY: u64 = 86_400_000;
/// A spreadsheet's number for 1 January 1970.
const EPOCH_DAY: u64 = 25_569;
const TIMES: [Field; 4] = [Field::Submit, Field::Start, Field::End, Field::Begin];
const NUMBERS: [Field; 7] =
    [Field::Submit, Field::Runs, Field::Time, Field::Gpus, Field::Cpus, Field::Vram, Field::Mem];

/// A table's conventions, which only its columns as a whole can tell.
struct Reader<'a> {
    header: &'a Header,
    numbers: Numbers,
    order: Option<DateOrder>,
    /// The milliseconds that a bare number counts, where a time is wanted.
    clock_unit: u64,
}

pub(super) fn read(
    name: &str,
    text: &str,
    options: &TraceOptions,
    notes: &mut Vec<String>,
) -> Result<Content, String> {
    let mut header =
        Header::find(text, &options.columns).map_err(|why| format!("{name}: {why}"))?;
    let mut rows = job_rows(&header, text).map_err(|why| format!("{name}, {why}"))?;
    super::days::spell_out(&mut header, &mut rows);
    if let Some(note) = header.guesses() {
        notes.push(note);
    }
    let reader = Reader::new(&header, &rows, options.dates, notes);
    let rows = chosen(&header, rows, &options.only).map_err(|why| format!("{name}: {why}"))?;
    let mut jobs = Vec::new();
    let mut dropped = Dropped::default();
    for row in &rows {
        match reader.job(row, &mut dropped) {
            Ok(Some(job)) => jobs.push(job),
            Ok(None) => dropped.total += 1,
            Err(why) => return Err(format!("{name}, line {}: {why}", row.line)),
        }
    }
    if jobs.is_empty() {
        return Err(format!("{name} holds no job that ran"));
    }
    jobs.sort_by_key(|job| job.at);
    let has = |field| header.columns.contains_key(&field);
    notes.extend(note_on_people(&reader, &rows));
    if !has(Field::Time) {
        notes.push("it has no time limits, so backfill has only predictions to go by".into());
    }
    if !has(Field::Gpus) && !has(Field::Tres) && !has(Field::Gres) {
        notes.push("it has no column for GPUs, so no job asks for one".into());
    }
    Ok(Content::Table(jobs, dropped))
}

/// Fair share and caps mean nothing if everyone's jobs count as one user's.
fn note_on_people(reader: &Reader, rows: &[Row]) -> Option<String> {
    let header = reader.header;
    let heading = |field| Some(printable(&header.headings[header.columns.get(&field)?.at]));
    let instead = match heading(Field::Account) {
        Some(account) => format!("each {account} counts as one user"),
        None => "all count as one user's jobs".into(),
    };
    if let Some(user) = heading(Field::User) {
        let blank = rows.iter().filter(|row| reader.text(row, Field::User).is_none()).count();
        let rows = counted(blank, "row");
        return (blank > 0).then(|| format!("{user} is empty in {rows}; of those, {instead}"));
    }
    let remedy = match header.unread() {
        _ if header.is_sacct => "add User to sacct's --format".into(),
        unread if unread.is_empty() => "if it has one, name it with --column user=HEADING".into(),
        unread => format!("{unread} went unread, and you can name one with --column user=HEADING"),
    };
    Some(format!("it has no column for people that Rota knows, so {instead}; {remedy}"))
}

/// The rows without comments, repeats of the headings, and the steps of Slurm's jobs.
fn job_rows(header: &Header, text: &str) -> Result<Vec<Row>, String> {
    let width = header.headings.len();
    let mut all = Vec::new();
    // Some programs leave out empty cells at the end of a row, but these are never empty.
    let required = [Field::Submit, Field::Runs, Field::Gpus]
        .into_iter()
        .filter_map(|field| header.columns.get(&field));
    let needed = required.map(|column| column.at + 1).fold(2, usize::max);
    for mut row in rows::split(&text[header.offset..], header.delimiter, header.line + 1) {
        let is_rule = row.cells.iter().all(|cell| cell.chars().all(|c| "-=: ".contains(c)));
        if is_rule
            || row.cells == header.headings
            || (row.cells[0].starts_with('#') && row.cells.len() < width)
        {
            continue;
        }
        // sacct prints a name as it is, even one with the delimiter in it.
        if header.delimiter == b'|'
            && row.cells.len() > width
            && let Some(name) = header.columns.get(&Field::Name)
        {
            let parts: Vec<String> =
                row.cells.drain(name.at..=name.at + row.cells.len() - width).collect();
            row.cells.insert(name.at, parts.join("|"));
        }
        let filled = row.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        if filled > width || row.cells.len() < needed {
            return Err(format!(
                "line {}: it has {}, below {}",
                row.line,
                counted(row.cells.len(), "cell"),
                counted(width, "heading")
            ));
        }
        row.cells.resize(width, String::new());
        let cell = |field| header.columns.get(&field).map(|column| &*row.cells[column.at]);
        let is_step = cell(Field::Id).map_or(cell(Field::User) == Some(""), |id| id.contains('.'));
        if !(header.is_sacct && is_step) {
            all.push(row);
        }
    }
    Ok(all)
}

/// The rows that have, in each column that `only` names, one of the values that it gives.
fn chosen(header: &Header, mut rows: Vec<Row>, only: &[String]) -> Result<Vec<Row>, String> {
    let mut wanted: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
    for setting in only {
        let (heading, value) = setting
            .split_once('=')
            .ok_or_else(|| format!("`{setting}` chooses no rows; write cluster=a"))?;
        let at = header.position(heading)?;
        if !rows.iter().any(|row| row.cells[at].eq_ignore_ascii_case(value.trim())) {
            let values: BTreeSet<String> =
                rows.iter().map(|row| printable(&row.cells[at])).collect();
            return Err(format!("no row has {setting}; there are {}", listed(values)));
        }
        wanted.entry(at).or_default().push(value.trim());
    }
    rows.retain(|row| {
        wanted.iter().all(|(&at, values)| {
            values.iter().any(|value| row.cells[at].eq_ignore_ascii_case(value))
        })
    });
    Ok(rows)
}

/// A name that the configuration could hold.
fn plain_name(cell: &str) -> String {
    let name: String = cell
        .chars()
        .map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '_' })
        .collect();
    let name = if name.starts_with(char::is_alphanumeric) { name } else { format!("x{name}") };
    name[..name.floor_char_boundary(64)].into()
}

impl<'a> Reader<'a> {
    fn new(
        header: &'a Header,
        rows: &[Row],
        order: Option<DateOrder>,
        notes: &mut Vec<String>,
    ) -> Reader<'a> {
        let cells = |fields: &[Field]| {
            let columns: Vec<usize> =
                fields.iter().filter_map(|field| Some(header.columns.get(field)?.at)).collect();
            rows.iter().flat_map(move |row| columns.clone().into_iter().map(|at| &*row.cells[at]))
        };
        let numbers = Numbers::of(cells(&NUMBERS), header.delimiter);
        let order =
            order.or_else(|| cells(&TIMES).find_map(|cell| Date::parse(cell)?.shows_order()));
        let bare: Vec<u64> = cells(&[Field::Submit])
            .filter_map(|cell| numbers.read(cell, 1_000_000)?.ok())
            .collect();
        let low = bare.iter().min().map_or(0, |low| low / 1_000_000);
        let high = bare.iter().max().map_or(0, |high| high / 1_000_000);
        let clock_unit = match header.columns[&Field::Submit].unit {
            Some(unit) => unit,
            None if low > 100_000_000_000 => 1,
            // A spreadsheet that has lost a date's format shows the days since 1900.
            None if low > 32_000
                && high < 60_000
                && bare.iter().any(|value| value % 1_000_000 > 0) =>
            {
                notes.push(
                    "its times look like a spreadsheet's day numbers, and are read as such".into(),
                );
                DAY
            }
            None => 1000,
        };
        Reader { header, numbers, order, clock_unit }
    }

    /// The field's value, unless the table has no such column or the cell is blank.
    fn get<T>(
        &self,
        row: &Row,
        field: Field,
        parse: impl FnOnce(&str, Option<u64>) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let Some(column) =
            self.header.columns.get(&field).filter(|column| !is_blank(&row.cells[column.at]))
        else {
            return Ok(None);
        };
        let cell = &row.cells[column.at];
        parse(cell, column.unit).map(Some).map_err(|why| {
            let shown: String = cell.chars().take(40).collect();
            printable(&format!("`{shown}` under {} {why}", self.header.headings[column.at]))
        })
    }

    fn text<'r>(&self, row: &'r Row, field: Field) -> Option<&'r str> {
        Some(&*row.cells[self.header.columns.get(&field)?.at]).filter(|cell| !cell.is_empty())
    }

    fn time(&self, row: &Row, field: Field) -> Result<Option<Time>, String> {
        self.get(row, field, |cell, unit| {
            match (Date::parse(cell), self.numbers.read(cell, unit.unwrap_or(self.clock_unit))) {
                (Some(date), _) => date.time(self.order),
                (_, Some(millis)) if self.clock_unit == DAY => {
                    let millis = millis?.saturating_add(500) / 1000 * 1000;
                    let is_spreadsheet = self.header.columns[&Field::Submit].unit.is_none();
                    Ok(Time(millis.saturating_sub(u64::from(is_spreadsheet) * EPOCH_DAY * DAY)))
                }
                (_, Some(millis)) => millis.map(Time),
                _ => self.numbers.duration(cell, None, false).map(|span| Time(0) + span).map_err(
                    |_| "is not a time; write 2027-01-31 09:00:00, or a number of seconds".into(),
                ),
            }
        })
    }

    /// `None` if the row is left out, which is counted in `dropped`.
    fn job(&self, row: &Row, dropped: &mut Dropped) -> Result<Option<SimJob>, String> {
        let duration = |cell: &str, unit| self.numbers.duration(cell, unit, self.header.is_sacct);
        let submit = self.time(row, Field::Submit)?;
        let start = self.time(row, Field::Start)?;
        let end = self.time(row, Field::End)?;
        let ran = self
            .get(row, Field::Runs, duration)?
            .or(start.zip(end).filter(|(start, end)| start <= end).map(|(start, end)| end - start));
        let never_started = self.header.is_sacct
            && (ran == Some(Span::ZERO)
                || (start.is_none() && self.header.columns.contains_key(&Field::Start)));
        let Some(at) = submit else {
            dropped.no_submit_time += 1;
            return Ok(None);
        };
        let (Some(runs), false) = (ran, never_started) else {
            dropped.no_run_time += 1;
            return Ok(None);
        };
        let limit = self.get(row, Field::Time, |cell, unit| match &*cell.to_ascii_lowercase() {
            "unlimited" | "infinite" | "partition_limit" | "invalid" | "-1" => Ok(Span::ZERO),
            _ => duration(cell, unit),
        })?;
        let account = self.text(row, Field::Account).map(plain_name);
        let name = self.text(row, Field::Name).or(self.text(row, Field::Id)).unwrap_or("job");
        let options = JobOptions {
            name: Some(name[..name.floor_char_boundary(256)].into()),
            time: limit.filter(|&limit| limit > Span::ZERO).map(|limit| TimeLimit(Some(limit))),
            begin: self.time(row, Field::Begin)?.filter(|&begin| begin > at).map(Begin::At),
            partition: self.text(row, Field::Partition).map(Into::into),
            qos: self.text(row, Field::Qos).map(Into::into),
            account: account.clone(),
            ..self.resources(row)?
        };
        let user = self
            .text(row, Field::User)
            .map(|name| {
                name[..name.floor_char_boundary(256)]
                    .replace(|c: char| c.is_control() || c.is_whitespace() || c == ',', "_")
            })
            .or(account);
        Ok(Some(SimJob {
            user: user.as_deref().unwrap_or("user").into(),
            at,
            work: vec![Work { runs, ..Work::default() }],
            count: 1,
            options,
            ..SimJob::default()
        }))
    }

    /// A table gives a job's whole CPUs and memory, and Rota counts them for each node.
    fn resources(&self, row: &Row) -> Result<JobOptions, String> {
        let count = |cell: &str, _| self.numbers.count(cell);
        let size = |cell: &str, unit| self.numbers.size(cell, unit);
        let mut options = self.get(row, Field::Tres, |cell, _| of_tres(cell))?.unwrap_or_default();
        let in_gres =
            self.get(row, Field::Gres, |cell, _| of_tres(cell))?.and_then(|gres| gres.gpus);
        options.gpus = options.gpus.filter(|gpus| gpus.count > 0).or(in_gres);
        options.gpus = self
            .get(row, Field::Gpus, count)?
            .map(|count| Gpus { count, kind: None })
            .or(options.gpus)
            .filter(|gpus| gpus.count > 0);
        options.cpus = self.get(row, Field::Cpus, count)?.or(options.cpus).filter(|&cpus| cpus > 0);
        options.nodes =
            self.get(row, Field::Nodes, count)?.or(options.nodes).filter(|&nodes| nodes > 1);
        let (cpus, nodes) = (options.cpus.unwrap_or(1), options.nodes.unwrap_or(1));
        let memory = |cell: &str, unit| {
            // Before 21.08, sacct marks a size as being for each CPU or each node.
            let times = match cell.chars().last() {
                Some('c') => cpus,
                Some('n') => nodes,
                _ => 1,
            };
            let one: Mib = size(cell.trim_end_matches(['c', 'n', '?']), unit)?
                .parse()
                .map_err(|_| "is not a size; write 24G")?;
            Ok(Mib(one.0.saturating_mul(times.into())))
        };
        if options.mem.is_none() {
            options.mem = self.get(row, Field::Mem, memory)?;
        }
        options.mem =
            options.mem.filter(|&mem| mem > Mib(0)).map(|mem| Mib(mem.0.div_ceil(nodes.into())));
        options.cpus = options.cpus.map(|cpus| cpus.div_ceil(nodes));
        if options.gpus.is_some() || !self.header.columns.contains_key(&Field::Gpus) {
            let vram = |cell: &str, unit| {
                let size = size(cell, unit)?;
                if size.starts_with('0') && !size.contains('.') {
                    return Ok(None);
                }
                Ok(Some(size.parse().map_err(|_| "is not a size; write 24G")?))
            };
            options.vram = self.get(row, Field::Vram, vram)?.flatten();
            options.gpu_type = self.get(row, Field::GpuType, |cell, _| Ok(cell.into()))?;
        }
        Ok(options)
    }
}

/// `cpu=4,gres/gpu=2,gres/gpu:a100=2,mem=16G,node=1`, or the older `gpu:a100:2`. A type is left
/// out: it is the card that the job got, under the name of another system.
fn of_tres(list: &str) -> Result<JobOptions, String> {
    let mut options = JobOptions::default();
    let mut typed = 0u32;
    let mut whole = None;
    let invalid = |_| "is not a list of resources, as cpu=4,gres/gpu=1".to_owned();
    for part in list.split(',').map(|part| part.split('(').next().unwrap_or_default().trim()) {
        let (key, value) = part
            .split_once('=')
            .or(part.rsplit_once(':').filter(|(_, count)| count.parse::<u32>().is_ok()))
            .unwrap_or((part, "1"));
        let number = || value.parse::<u32>().map_err(|error| invalid(error.to_string()));
        match key.trim_start_matches("gres/").trim_start_matches("gres:") {
            "cpu" => options.cpus = Some(number()?),
            "node" => options.nodes = Some(number()?),
            "mem" => options.mem = Some(value.parse().map_err(invalid)?),
            "gpu" => whole = Some(number()?),
            kind if kind.starts_with("gpu:") => typed = typed.saturating_add(number()?),
            _ => {}
        }
    }
    Ok(JobOptions { gpus: Some(Gpus { count: whole.unwrap_or(typed), kind: None }), ..options })
}
