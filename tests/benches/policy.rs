//! What a typical policy adds to a submission, and how fast submissions replay. The policy is the
//! four examples in one script, and the two servers are asked in turn.

use std::fs::read_to_string;

use rota_tests::measure::{summary, time_ms};
use rota_tests::{Lab, WORKSTATION, checkout};

const SUBMISSIONS: usize = 5000;

const ALL_FOUR: &str = "
local steps = {}
for _, name in ipairs({ 'require-time', 'route-by-vram', 'cap-interactive', 'gpu-partitions' }) do
  require(name)
  steps[#steps + 1] = slurm_job_submit
end
function slurm_job_submit(...)
  for _, step in ipairs(steps) do
    local code = step(...)
    if code ~= slurm.SUCCESS then return code end
  end
  return slurm.SUCCESS
end";

fn main() {
    let (plain, mut ruled) =
        (Lab::workstation(), Lab::idle(&format!("{WORKSTATION}[policy]\nscript = 'all.lua'")));
    let example =
        |path: &str| read_to_string(checkout().join("examples/policies").join(path)).unwrap();
    for name in ["require-time", "route-by-vram", "cap-interactive", "gpu-partitions"] {
        ruled.write(&format!("home/{name}.lua"), example(&format!("{name}/job_submit.lua")));
    }
    ruled.write("home/gres.lua", example("gpu-partitions/gres.lua"));
    ruled.write("home/all.lua", ALL_FOUR);
    ruled.write(
        "home/new.lua",
        ALL_FOUR.replace(
            "local code",
            "if (...).time_limit > 4900 then return slurm.ERROR end\nlocal code",
        ),
    );
    ruled.start();
    let submit = |lab: &Lab, nth: usize| {
        time_ms(&mut lab.command(&format!("submit --hold --vram 24G --time {nth}m -- true")))
    };
    let (without, with): (Vec<f64>, Vec<f64>) =
        (1..=SUBMISSIONS).map(|nth| (submit(&plain, nth), submit(&ruled, nth))).unzip();
    let (without, with) = (summary(without).0, summary(with).0);
    println!(
        "submit: {without:.2} ms without a policy, {with:.2} ms with one: {:.2} ms more, or {:.2} times",
        with - without,
        with / without
    );

    let seconds = time_ms(&mut ruled.command("policy replay home/new.lua")) / 1e3;
    assert_eq!(
        ruled.json("policy replay home/new.lua")["differences"].as_array().unwrap().len(),
        100
    );
    println!(
        "replay through the old and the new script: {:.0} submissions a second",
        SUBMISSIONS as f64 / seconds
    );
}
