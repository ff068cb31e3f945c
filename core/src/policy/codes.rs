//! The error codes that a script may return: Slurm's names and numbers, and what its clients print.

use crate::prelude::*;

pub(super) const ERROR: i64 = -1;

/// Each row has a name, a number and a text. The Lua runtime reads this table too.
pub(super) const TABLE: &str = "
INVALID_PARTITION_NAME 2000 Invalid partition name specified
DEFAULT_PARTITION_NOT_SET 2001 No partition specified or system default partition
ACCESS_DENIED 2002 Access/permission denied
INVALID_NODE_COUNT 2006 Node count specification invalid
JOB_MISSING_SIZE_SPECIFICATION 2008 Job size specification needs to be provided
USER_ID_MISSING 2010 Invalid user id
PATHNAME_TOO_LONG 2012 Pathname of a file, directory or other parameter too long
REQUESTED_NODE_CONFIG_UNAVAILABLE 2014 Requested node configuration is not available
REQUESTED_PART_CONFIG_UNAVAILABLE 2015 Requested partition configuration not available now
BAD_TASK_COUNT 2025 Task count specification invalid
INVALID_FEATURE 2029 Invalid feature specification
NOT_SUPPORTED 2036 Requested operation not supported on this system
INVALID_TASK_MEMORY 2044 Memory required by task is not available
INVALID_ACCOUNT 2045 Invalid account or account/partition combination specified
INVALID_LICENSES 2048 Invalid license specification
ACCOUNTING_POLICY 2050 Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)
INVALID_TIME_LIMIT 2051 Requested time limit is invalid (missing or exceeds some limit)
RESERVATION_INVALID 2053 Requested reservation is invalid
INVALID_QOS 2066 Invalid qos specification
INVALID_CPU_COUNT 2069 CPU count specification invalid
INVALID_GRES 2072 Invalid generic resource (gres) specification
MISSING_TIME_LIMIT 8000 Time limit specification required, but not provided";

struct Row {
    name: &'static str,
    code: i64,
    words: &'static str,
}

fn rows() -> impl Iterator<Item = Row> {
    TABLE.lines().filter_map(|line| {
        let mut parts = line.splitn(3, ' ');
        Some(Row { name: parts.next()?, code: parts.next()?.parse().ok()?, words: parts.next()? })
    })
}

/// What Slurm's clients print for a code.
pub fn code_words(code: i64) -> &'static str {
    // Small codes are errno values, and scripts often return 1.
    let otherwise = if code == 1 { "Operation not permitted" } else { "Unspecified error" };
    rows().find(|row| row.code == code).map_or(otherwise, |row| row.words)
}

pub fn code_name(code: i64) -> String {
    match (code, rows().find(|row| row.code == code)) {
        (_, Some(row)) => format!("ESLURM_{}", row.name),
        (0, _) => "SUCCESS".into(),
        (ERROR, _) => "ERROR".into(),
        _ => code.to_string(),
    }
}

/// Reads a number, or a name with or without its prefixes.
pub(super) fn parse(text: &str) -> Option<i64> {
    match text.trim_start_matches("slurm.").trim_start_matches("ESLURM_") {
        "SUCCESS" => Some(0),
        "ERROR" | "FAILURE" => Some(ERROR),
        name => name.parse().ok().or(rows().find(|row| row.name == name).map(|row| row.code)),
    }
}
