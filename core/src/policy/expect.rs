//! A case's `expect`, and how a decision differs from it.

use serde_json::Value;

use super::{Fields, Question, ScriptResult, code_name, codes, shown};
use crate::config::value::{OneOrMany, Text, given};
use crate::prelude::*;
use crate::words::{suggestion, worded_enum};

/// A field that is none of these, and that neither the job nor the script has, is a typing error.
const FIELDS: &str = "name account partition qos comment admin_comment features dependency array_inx req_nodes exc_nodes time_limit \
    begin_time min_nodes max_nodes num_tasks ntasks_per_node cpus_per_task min_cpus pn_min_cpus min_mem_per_node min_mem_per_cpu \
    mem_per_tres cpus_per_tres shared requeue immediate priority mail_user mail_type wckey work_dir std_out std_err std_in script \
    tres_per_node tres_per_job tres_per_task tres_per_socket vram_mib gpu_share";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as { verdict = \"refused\" }")]
pub(super) struct Expect {
    verdict: Option<Text<Verdict>>,
    code: Option<Text<Code>>,
    #[serde(default)]
    message: OneOrMany<String>,
    #[serde(default)]
    fields: Fields,
    #[serde(default)]
    unchanged: bool,
}

worded_enum!(Verdict { Accepted = "accepted", Refused = "refused", Error = "error" });

#[derive(Clone, Copy, Debug)]
struct Code(i64);

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Code, String> {
        codes::parse(text).map(Code).ok_or_else(|| {
            format!("`{text}` is no error code; write one such as ESLURM_INVALID_GRES")
        })
    }
}

impl Expect {
    pub fn differences(&self, question: &Question, result: &ScriptResult) -> Vec<String> {
        let code = given(self.code).map(|Code(code)| code);
        let implied = if code.unwrap_or(0) == 0 { Verdict::Accepted } else { Verdict::Refused };
        let verdict = given(self.verdict).unwrap_or(implied);
        if result.verdict() != verdict.to_string() {
            return vec![format!("expected {verdict}, but got {}", result.summary())];
        }
        let mut found = Vec::new();
        if let Some(code) = code.filter(|&code| code != result.code) {
            let (expected, got) = (code_name(code), code_name(result.code));
            found.push(format!("expected the code {expected}, but got {got}"));
        }
        let said =
            result.messages.iter().chain(&result.error).cloned().collect::<Vec<_>>().join("\n");
        let got = if said.is_empty() { "none".into() } else { shown(&said.clone().into()) };
        for part in &self.message.0 {
            if part.is_empty() && !said.is_empty() {
                found.push(format!("expected no message, but got {got}"));
            } else if !said.contains(part) {
                let wanted = shown(&part.clone().into());
                found.push(format!("expected a message with {wanted}, but got {got}"));
            }
        }
        let differs = |name: &str, expected| field_difference(name, expected, question, result);
        let fields = self.fields.iter().filter(|(name, _)| *name != "environment");
        found.extend(fields.filter_map(|(name, value)| differs(name, value)));
        if let Some(Value::Object(variables)) = self.fields.get("environment") {
            let each = variables.iter();
            found.extend(
                each.filter_map(|(name, value)| differs(&format!("environment.{name}"), value)),
            );
        }
        if self.unchanged && !(result.changes.is_empty() && result.environment.is_empty()) {
            found.push(format!("expected no change, but got {}", result.summary()));
        }
        found
    }
}

/// How one field, as the script left it, differs from what a case expects.
fn field_difference(
    name: &str,
    expected: &Value,
    question: &Question,
    result: &ScriptResult,
) -> Option<String> {
    let field = match name {
        "gres" => "tres_per_node",
        "pn_min_memory" => "min_mem_per_node",
        other => other,
    };
    let (changed, original) = match field.strip_prefix("environment.") {
        Some(name) => {
            (result.environment.get(name), question.environment.get(name).cloned().map(Value::from))
        }
        None if field == "script" => {
            (result.changes.get(field), question.script.clone().map(Value::from))
        }
        None => (result.changes.get(field), question.job.get(field).cloned()),
    };
    let actual = changed.cloned().or(original);
    let known = || FIELDS.split_whitespace();
    if actual.is_none() && !field.contains('.') && known().all(|known| known != field) {
        return Some(format!("there is no field `{name}`{}", suggestion(field, known())));
    }
    let is_unset = *expected == false
        || ["nil", "NO_VAL"].iter().any(|word| expected == word)
        || [0xfffe_u32, 0xffff_fffe].iter().any(|number| expected == number);
    let expected = if is_unset { &Value::Null } else { expected };
    let actual = actual.unwrap_or_default();
    (actual != *expected)
        .then(|| format!("expected {name} = {}, but got {}", shown(expected), shown(&actual)))
}
