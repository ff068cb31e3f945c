//! The commands of Slurm that Rota does not have. They are linked all the same, so that where Slurm
//! is still installed none of them answers for the old cluster.

/// Each name, and what to do instead.
pub const COMMANDS: [(&str, &str); 11] = [
    (
        "sattach",
        "`rota attach JOB` joins a job's terminal, and `rota logs -f JOB` follows its output",
    ),
    (
        "sbcast",
        "`srun --ntasks-per-node=1 sh -c 'cat >DEST' <SOURCE` copies a file to each node of a job",
    ),
    ("scrontab", "let cron or a systemd timer call `sbatch`"),
    ("scrun", "`rota run --image REF` runs a container"),
    ("sdiag", "`rota doctor` checks the server"),
    ("sgather", "have each task copy its file to a folder that the nodes share"),
    ("sjobexitmod", "a job's exit code cannot be changed"),
    ("sjstat", "`rota top` shows the cards and the queue"),
    ("sreport", "`rota usage` gives GPU hours by account and user"),
    ("strigger", "`[notify]` in rota.toml reports the events of jobs and nodes"),
    ("sview", "`rota top` shows the cards and the queue"),
];

pub fn refusal(name: &str, instead: &str) -> anyhow::Error {
    super::fault(format!("Rota runs this cluster, and has no {name}: {instead}")).into()
}
