//! Turns a Slurm site's `slurm.conf`, `gres.conf`, `cgroup.conf` and accounts into `rota.toml`.
//!
//! Whatever the input, the result is a file that `Config::read` accepts. Each reader takes the
//! fields that it understands out of their line and reports the rest, so that no setting is dropped
//! in silence. What Slurm does without being told, and Rota does otherwise, is reported too.

mod accounts;
mod defaults;
mod devices;
mod dump;
mod gres;
mod known;
mod limits;
mod machines;
mod nodes;
mod partitions;
mod qos;
mod report;
mod settings;
mod sharing;
mod syntax;
mod table;

use accounts::Accounts;
use devices::Devices;
use nodes::Nodes;
use partitions::Partitions;
use qos::QosList;
use report::Report;
use settings::Settings;
use syntax::Line;
pub use syntax::includes;

use crate::prelude::*;

const HEADING: &str =
    "# Imported from Slurm by `rota config import-slurm`. Read it through before you use it.\n";

/// A file's text, and what reports call it.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

/// A site's files.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    pub conf: Input<'a>,
    /// Each is named by the path in its `Include` line, or by a path that ends in it.
    pub included: &'a [Input<'a>],
    pub gres: Option<Input<'a>>,
    pub cgroup: Option<Input<'a>>,
    /// The output of `sacctmgr dump`, of `sacctmgr -P show qos`, or of both.
    pub dump: Option<Input<'a>>,
    /// The name of the machine that imports, which is what `localhost` means.
    pub host: &'a str,
}

/// The result of an import. Each entry of the lists begins `NAME, line N: `, or `NAME: ` if it is
/// about something that the file does not say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Imported {
    pub toml: String,
    pub left_out: Vec<String>,
    /// What is carried over, or was never stated, and works otherwise in Rota.
    pub changed: Vec<String>,
    pub contradictions: Vec<String>,
}

/// # Errors
/// Only if `conf` is no `slurm.conf` at all.
pub fn import(Site { conf, included, gres, cgroup, dump, host }: Site) -> Result<Imported, String> {
    let report = &mut Report::default();
    let mut lines = syntax::read(conf, included, report);
    let node_lines = take_lines(&mut lines, &["NodeName", "NodeSet"]);
    let partition_lines = take_lines(&mut lines, &["PartitionName"]);
    // In gres.conf too a line may begin with NodeName, but there it has a Name.
    let has_nodes = node_lines.iter().any(|line| !line.has("Name"));
    if !has_nodes && partition_lines.is_empty() && !lines.iter().any(settings::marks_slurm_conf) {
        let name = conf.name;
        return Err(format!(
            "{name} is not a slurm.conf: it has no ClusterName, nodes or partitions"
        ));
    }
    let gres_lines = gres.map_or_else(Vec::new, |gres| syntax::read(gres, included, report));
    let cgroup_lines = cgroup.map(|cgroup| syntax::read(cgroup, included, report));
    let mut dump_lines = dump.map_or_else(Vec::new, |dump| dump::read(dump, report));

    let mut settings = Settings::read(lines, cgroup_lines, host, report);
    let nodes = Nodes::read(node_lines, Devices::read(gres_lines, report), &settings, report);
    let mut qos = QosList::read(take_lines(&mut dump_lines, &["QOS"]), &settings, &nodes, report);
    let mut accounts = Accounts::read(dump_lines, &settings, &nodes, &mut qos, report);
    let mut partitions =
        Partitions::read(partition_lines, &settings, &nodes, &mut accounts, &mut qos, report);
    accounts.bind_to_partitions(&mut partitions, report);
    accounts.report_changes(&settings, &qos, report);
    partitions.report_changes(&settings, &nodes, report);
    settings.defaults.splice(..0, partitions.take_common_time());

    let tables = [
        settings.tables(&accounts.admins),
        nodes.tables(),
        partitions.tables(&settings),
        qos.tables(),
        accounts.tables(),
    ];
    let toml = tables.iter().flatten().fold(HEADING.to_owned(), |text, table| text + &table.text());
    Ok(Imported {
        toml,
        left_out: report.left_out(),
        changed: report.changes(),
        contradictions: report.contradictions(),
    })
}

fn take_lines(lines: &mut Vec<Line>, heads: &[&str]) -> Vec<Line> {
    lines.extract_if(.., |line| line.head.is_any(heads)).collect()
}
