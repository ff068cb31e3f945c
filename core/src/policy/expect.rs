//! A case's `expect`, and how a decision differs from it.

use serde_json::Value;

use super::{Decision, Fields, Question, codes, shown};
use crate::config::value::{OneOrMany, Text};
use crate::prelude::*;
use crate::words::{suggestion, worded_enum};

/// A name that is none of these, and that neither the job nor the script has, is a slip.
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
    pub fn differences(
        &self,
        question: &Question,
        Decision { ruling, .. }: &Decision,
    ) -> Vec<String> {
        let refuses = self.code.is_some_and(|code| code.0.0 != 0);
        let verdict = self
            .verdict
            .map_or(if refuses { Verdict::Refused } else { Verdict::Accepted }, |verdict| {
                verdict.0
            });
        if ruling.verdict() != verdict.to_string() {
            return vec![format!("expected {verdict}, but got {}", ruling.summary())];
        }
        let mut found = Vec::new();
        if let Some(Text(Code(code))) = self.code.filter(|code| code.0.0 != ruling.code) {
            found.push(format!(
                "expected the code {}, but got {}",
                codes::name_of(code),
                codes::name_of(ruling.code)
            ));
        }
        let said =
            ruling.messages.iter().chain(&ruling.error).cloned().collect::<Vec<_>>().join("\n");
        for part in
            self.message.0.iter().filter(|part| {
                if part.is_empty() { !said.is_empty() } else { !said.contains(*part) }
            })
        {
            let (wanted, got) = (
                shown(&part.clone().into()),
                if said.is_empty() { "none".into() } else { shown(&said.clone().into()) },
            );
            found.push(if part.is_empty() {
                format!("expected no message, but got {got}")
            } else {
                format!("expected a message with {wanted}, but got {got}")
            });
        }
        let variables = self
            .fields
            .get("environment")
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
            .map(|(name, value)| (format!("environment.{name}"), value));
        for (name, expected) in self
            .fields
            .iter()
            .filter(|(name, _)| *name != "environment")
            .map(|(name, value)| (name.clone(), value))
            .chain(variables)
        {
            let field = match &*name {
                "gres" => "tres_per_node",
                "pn_min_memory" => "min_mem_per_node",
                other => other,
            };
            let actual = match field.strip_prefix("environment.") {
                Some(name) => ruling
                    .environment
                    .get(name)
                    .cloned()
                    .or(question.environment.get(name).map(|value| value.clone().into())),
                None if field == "script" => {
                    ruling.changes.get(field).cloned().or(question.script.clone().map(Into::into))
                }
                None => ruling.changes.get(field).or(question.job.get(field)).cloned(),
            };
            if actual.is_none()
                && !field.contains('.')
                && FIELDS.split_whitespace().all(|known| known != field)
            {
                found.push(format!(
                    "there is no field `{name}`{}",
                    suggestion(field, FIELDS.split_whitespace())
                ));
                continue;
            }
            let is_unset = *expected == false
                || ["nil", "NO_VAL"].iter().any(|word| expected == word)
                || [0xfffe_u32, 0xffff_fffe].iter().any(|number| expected == number);
            let (actual, expected) =
                (actual.unwrap_or_default(), if is_unset { &Value::Null } else { expected });
            found.extend((actual != *expected).then(|| {
                format!("expected {name} = {}, but got {}", shown(expected), shown(&actual))
            }));
        }
        if self.unchanged && !(ruling.changes.is_empty() && ruling.environment.is_empty()) {
            found.push(format!("expected no change, but got {}", ruling.summary()));
        }
        found
    }
}
