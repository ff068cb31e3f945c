//! One policy for every way in.

use super::*;

#[test]
fn every_command_meets_the_policy() {
    let refuse = "if rota.gpus(job) > 1 then slurm.log_user('%u is too many', rota.gpus(job)) return slurm.ESLURM_INVALID_GRES end";
    let lab = under(Lab::workstation(), &script(refuse, refuse), "");
    lab.write("two.sh", "#!/bin/sh\n#SBATCH --gres=gpu:2\ntrue\n");
    let held = lab.submit("--hold --gpus 1 -- true");
    for line in [
        "run --gpus 2 -- true",
        "submit --gpus-per-node 2 -- true",
        "submit two.sh",
        &format!("update {held} --gpus 2"),
    ] {
        lab.run(line).fails(1, "2 is too many");
    }
    for line in [
        "sbatch two.sh",
        "sbatch --test-only two.sh",
        "srun -G 2 true",
        "salloc -n 2 --gpus-per-task=1 true",
    ] {
        let refused = sh(&lab, line);
        assert!(
            refused.err.contains("Invalid generic resource (gres) specification"),
            "{}",
            refused.err
        );
        refused.fails(1, "error: 2 is too many");
    }
    sh(&lab, &format!("scontrol update JobId={held} Gres=gpu:2")).fails(1, "2 is too many");
    assert_eq!((lab.list("queue").len(), &lab.show(held)["request"]["gpus"]), (1, &json!(1)));
}

#[test]
fn implied_gpus_show_in_the_chosen_spelling() {
    for spelling in ["gres:gpu", "gres/gpu", "gpu"] {
        let settings = format!("gres_spelling = '{spelling}'\n[defaults]\ngpus = 1");
        let lab = under(Lab::workstation(), &script("slurm.user_msg(job.gres)", ""), &settings);
        for (options, shown) in
            [("", "1"), ("--vram 24G", "1"), ("--gpus 2 --gpu-type rtx4090", "rtx4090:2")]
        {
            assert_eq!(
                lab.run(&format!("submit --hold {options} -- true")).err,
                format!("rota: {spelling}:{shown}\n")
            );
        }
    }
}

#[test]
fn what_the_script_sets_is_what_runs() {
    let changes = "job.time_limit = 90 / 2; job.vram_mib = 40960; job.cpus_per_task = 3; job.min_mem_per_cpu = 100
        job.environment.ADDED = job.environment.GIVEN .. '!'; job.environment.GIVEN = nil
        job.std_out = job.work_dir .. '/moved'; job.script = job.script .. 'echo appended'";
    let lab = under(Lab::workstation(), &script(changes, ""), "");
    lab.write("job.sh", "#!/bin/sh\necho $ADDED ${GIVEN-gone} $ROTA_GPUS\n");
    for (job, line) in [(1, "$ROTA submit job.sh"), (2, "sbatch --mem=5G job.sh")] {
        sh(&lab, &format!("GIVEN=x {line}")).ok();
        let ended = lab.await_state(job, "completed");
        assert_eq!(
            [&ended["time_limit"], &ended["request"]["cpus"], &ended["request"]["mem_mib"]],
            [2700, 3, 300]
        );
        assert_eq!(lab.read("moved"), "x! gone 0\nappended\n");
    }
}

#[test]
fn limits_and_rights_come_after_it_and_the_owner_stays() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    let changes = "job.user_id = 0; job.user_name = 'root'; job.group_id = 0
        if job.name == 'greedy' then job.gres = 'gpu:3' elseif job.name == 'hop' then job.account = 'optics'
        elseif job.name == 'vetted' then job.priority = 0 end";
    let lab = under(lab, &script(changes, ""), "[limits]\nper_user.gpus = 2\n[accounts.optics]");
    assert_eq!(lab.run_as("ann", "run -- id -u").ok(), format!("{}\n", people::uid("ann")));
    lab.run_as("ann", "submit -J greedy -- true").fails(1, "more than a limit allows");
    lab.run_as("ann", "submit -J hop -- true").fails(1, "ann is not in account optics");
    let held = lab.submit_as("ann", "-J vetted -- true");
    lab.run_as("ann", &format!("release {held}")).fails(1, "the submit policy's hold");
    lab.run_as("ann", "policy replay ../home/p.lua").fails(1, "you may not replay");
}

#[test]
fn the_host_is_reached_only_where_it_is_allowed() {
    let reach = "local f = job.name == 'run' and io.popen('echo hi | tr a-z A-Z') or io.open(job.name)\nslurm.user_msg(f:read('l'))";
    let lab = Lab::workstation();
    let (open, closed) =
        (lab.path("open").display().to_string(), lab.path("closed").display().to_string());
    lab.write("open/groups", "students\n");
    lab.write("closed", "secret\n");
    let lab = under(
        lab,
        &script(reach, ""),
        &format!("allow = {{ read = '{open}', run = ['echo', 'tr'] }}"),
    );
    assert_eq!(lab.run("submit --hold -J run -- true").err, "rota: HI\n");
    assert_eq!(lab.run(&format!("submit --hold -J {open}/groups -- true")).err, "rota: students\n");
    lab.run(&format!("submit -J {closed} -- true"))
        .fails(1, "p.lua:2: policy.allow.read does not allow");
}

#[test]
fn a_scenario_meets_it_too() {
    let lab = Lab::idle("");
    lab.write(
        "lab/p.lua",
        script("if not job.script then return slurm.ERROR end\njob.time_limit = 60", ""),
    );
    let jobs = "[[jobs]]\nruns = '3h'\nexpect = { end = '1h' }\n[[jobs]]\nruns = '1h'\ninteractive = true\nexpect.refused = true";
    lab.write("lab/s.toml", format!("policy.script = 'p.lua'\nnodes.a = {{}}\n{jobs}"));
    assert!(lab.ok("sim lab/s.toml").contains("Every expectation holds (2 checked)"));
}

#[test]
fn cards_that_tasks_or_whole_nodes_imply_are_counted() {
    let lab = under(
        Lab::workstation(),
        &script(
            "slurm.user_msg(rota.gpus(job) .. ' ' .. (job.partition or '') .. (job.gres or ''))",
            "",
        ),
        "",
    );
    for (options, seen) in [
        ("--exclusive", "4 "),
        ("-n 2 --ntasks-per-gpu 1", "2 "),
        ("--gres gpu:00 -p ' default'", "0 defaultgres:gpu:0"),
    ] {
        assert_eq!(
            sh(&lab, &format!("sbatch -H {options} --wrap true")).err,
            format!("sbatch: {seen}\n")
        );
    }
}

#[test]
fn a_script_that_counts_a_users_jobs_sees_those_sent_at_the_same_moment() {
    let lab = under(
        Lab::workstation(),
        &script("if next(slurm.jobs) then return slurm.ERROR end", ""),
        "",
    );
    sh(&lab, "for i in 1 2 3 4 5 6; do sbatch -H --wrap true & done; wait").ok();
    assert_eq!(lab.list("queue").len(), 1);
}

#[test]
fn writing_back_what_was_read_changes_nothing() {
    let all = "for name in ('pn_min_memory gres time_limit min_cpus num_tasks shared features'):gmatch('%S+') do job[name] = job[name] end";
    let lab = under(Lab::workstation(), &script(all, ""), "");
    assert_eq!(
        lab.ok("policy try home/p.lua -- sbatch --mem-per-cpu 1000 --gres gpu:1 -t 5"),
        "accepted\n"
    );
}
