//! Long histories, made quickly by importing copies of one real job.

use std::io::{BufWriter, Write};
use std::process::Stdio;

use crate::{Lab, Output, Value, json};

const JOBS_PER_ENVIRONMENT: usize = 100;

impl Lab {
    /// For a lab whose server has never run. Each job has a manifest of its own, and appends its
    /// id and `$BATCH` to `ran` if it runs again. `BATCH` is its place in `ids`, over a hundred.
    pub fn import_history(&self, ids: &[u64]) {
        let model = Lab::with(&self.read("home/rota.toml"));
        model.write("job.sh", "echo $ROTA_JOB_ID $BATCH >> ran\n");
        Output::of(model.command("submit --gpus 1 --output /dev/null job.sh").env_remove("BATCH"))
            .ok();
        model.ok("wait 1");
        let backup = model.ok("export");
        let mut import =
            self.command("import").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut to, mut lines) = (BufWriter::new(import.stdin.take().unwrap()), 0);
        let mut put = |line: &Value| {
            serde_json::to_writer(&mut to, line).unwrap();
            to.write_all(b"\n").unwrap();
            lines += 1;
            lines
        };
        let hash = |batch: usize| json!((batch as u64).to_le_bytes().repeat(4));
        let bytes = |text: &str| json!({ "Unix": text.as_bytes() });
        let mut count = 0;
        for mut line in backup.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            match line.as_object().unwrap().keys().next().unwrap().clone().as_str() {
                "job" => ids.iter().for_each(|id| {
                    line["job"]["id"] = json!(id);
                    count = put(&line);
                }),
                "manifest" => {
                    line["manifest"][1]["submission"]["command"]["folder"] =
                        bytes(self.path("").to_str().unwrap());
                    for (nth, id) in ids.iter().enumerate() {
                        line["manifest"][0] = json!(id);
                        line["manifest"][1]["environment"] = hash(nth / JOBS_PER_ENVIRONMENT);
                        count = put(&line);
                    }
                }
                "blob" if let Some(variables) = line["blob"][1]["Environment"].as_array() => {
                    for batch in 0..ids.len().div_ceil(JOBS_PER_ENVIRONMENT) {
                        let all =
                            [&variables[..], &[json!([bytes("BATCH"), bytes(&batch.to_string())])]]
                                .concat();
                        count = put(&json!({ "blob": [hash(batch), { "Environment": all }] }));
                    }
                }
                "meta" => {
                    line["meta"]["counters"]["next_id"] = json!(ids.last().unwrap() + 1);
                    count = put(&line);
                }
                "end" => count = put(&json!({ "end": { "lines": count } })),
                _ => count = put(&line),
            }
        }
        to.flush().unwrap();
        drop(to);
        let done = import.wait_with_output().unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    }
}
