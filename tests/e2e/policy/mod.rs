//! Submit policies. `tests/slurm` compares them with Slurm's.

mod binding;
mod interpreters;
mod limits;
mod offline;
mod rollout;

use rota_tests::*;

use crate::slurm::sh;

fn script(submit: &str, modify: &str) -> String {
    format!(
        "function slurm_job_submit(job, parts, uid)\n{submit}\nreturn slurm.SUCCESS end\n\
         function slurm_job_modify(job, rec, parts, uid)\n{modify}\nreturn slurm.SUCCESS end\n"
    )
}

/// The lab, once it has reloaded with this script as `p.lua` and these lines after `[policy]`.
fn under(lab: Lab, script: &str, settings: &str) -> Lab {
    lab.write("home/p.lua", script);
    // A debug build on a busy machine can take longer than the usual limit.
    let patience = if settings.contains("time =") { "" } else { "time = '20s'\n" };
    lab.write(
        "home/rota.toml",
        format!("{WORKSTATION}[policy]\nscript = 'p.lua'\n{patience}{settings}"),
    );
    lab.ok("config reload");
    lab
}
