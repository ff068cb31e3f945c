//! `rota demo`: real commands against a real server in a temporary folder.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rota_core::units::Mib;

use super::await_that;
use crate::gpu::prober::{Demand, Prober, SampleMode};
use crate::sys::{self, socket};

const SIMULATED: &str = r#"[nodes.demo]
simulated = true
gpus = [
  { type = "a100", vram = "40G" },
  { type = "t4", vram = "15109M" },
  { type = "rtx4090", vram = "24564M" },
]
"#;

const SHOW_CARD: &str = "echo job $ROTA_JOB_ID has CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES";

/// Runs until the tour says so, or has gone.
const TRAIN: &str = "echo epoch 1\n\
                     while [ -e training ]; do sleep 0.05; done\n\
                     echo epoch 2, after the server was killed\n";

struct Tour {
    folder: tempfile::TempDir,
    server: Option<Child>,
}

pub fn main() -> Result<()> {
    let mut tour =
        Tour { folder: tempfile::Builder::new().prefix("rota-demo-").tempdir()?, server: None };
    let mut found = Prober::default().look(SampleMode::Fresh, Demand::default());
    found.cards.retain(|card| card.is_offered);
    let mut sizes: Vec<Mib> =
        found.cards.iter().map(|card| card.info.vram).filter(|&size| size > Mib(0)).collect();
    if sizes.is_empty() {
        let why = found.note().unwrap_or("its cards give no size".into());
        say!("This machine has no GPU to show ({why}),");
        say!("so the cards here are simulated. The server and the jobs are real.");
        fs::write(tour.path().join("rota.toml"), SIMULATED)?;
        sizes = vec![Mib(15109), Mib(24564), Mib(40960)];
    } else {
        say!("This tour uses the machine's own cards, and puts no load on them.");
    }
    sizes.sort();
    tour.start_server()?;
    tour.placement(&sizes)?;
    let waiting = tour.waiting(&sizes)?;
    tour.crash(&waiting)?;
    say!("\nThat is the tour. Now try: rota run --gpus 1 -- python train.py");
    Ok(())
}

/// A request that a card of this size meets.
fn request(card: Mib) -> String {
    card.sold_as().unwrap_or(card).to_string()
}

impl Tour {
    fn placement(&self, sizes: &[Mib]) -> Result<()> {
        say!("\n== 1. Ask for GPU memory, and get the smallest card that has it");
        self.show(&["gpus"])?;
        let mut requests = vec![request(sizes[0]), request(sizes[sizes.len() / 2])];
        requests.dedup();
        for size in requests {
            self.show(&["run", "--vram", &size, "--", "sh", "-c", SHOW_CARD])?;
        }
        let too_much = request(Mib(sizes[sizes.len() - 1].0 * 3));
        let status = self.echoed(&["run", "--vram", &too_much, "--", "true"])?.status()?;
        ensure!(!status.success(), "a job too large was accepted");
        Ok(())
    }

    /// Fills the largest cards, and returns the ids of the job on them and of one that waits.
    fn waiting(&self, sizes: &[Mib]) -> Result<[String; 2]> {
        say!("\n== 2. A job that has to wait says why");
        let largest = sizes[sizes.len() - 1];
        let size = request(largest);
        let count = sizes.iter().filter(|&&other| request(other) == size).count().to_string();
        fs::write(self.path().join("train.sh"), TRAIN)?;
        fs::write(self.path().join("training"), "")?;
        let train = self
            .submit(&["submit", "--gpus", &count, "--vram", &size, "--time", "2h", "train.sh"])?;
        let next = self.submit(&[
            "submit", "--name", "evaluate", "--vram", &size, "--", "sh", "-c", SHOW_CARD,
        ])?;
        self.show(&["queue"])?;
        self.show(&["why", &next])?;
        Ok([train, next])
    }

    fn crash(&mut self, [train, next]: &[String; 2]) -> Result<()> {
        say!("\n== 3. Jobs outlive the server");
        let output = self.path().join(format!("rota-{train}.out"));
        let lines = || fs::read_to_string(&output).map_or(0, |text| text.lines().count());
        await_that("the job's start", || lines() == 1)?;
        let mut server = self.server.take().context("the server is gone")?;
        say!("\n$ kill -KILL {}    # the server", server.id());
        server.kill().and_then(|()| server.wait())?;
        fs::remove_file(self.path().join("training"))?;
        await_that("the job's end", || lines() == 2)?;
        say!("\n$ rota serve &");
        self.start_server()?;
        self.show(&["wait", train, next])?;
        self.show(&["logs", train])?;
        self.show(&["history"])
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn rota(&self, arguments: &[&str]) -> Command {
        let mut command = sys::this_program();
        command.args(arguments).stdin(Stdio::null());
        command.env("ROTA_HOME", self.path()).current_dir(self.path());
        command
    }

    /// Prints the command as a user would type it.
    fn echoed(&self, arguments: &[&str]) -> Result<Command> {
        say!("\n$ rota {}", crate::payload::shell_words(arguments));
        Ok(self.rota(arguments))
    }

    fn show(&self, arguments: &[&str]) -> Result<()> {
        ensure!(self.echoed(arguments)?.status()?.success(), "that should have worked");
        Ok(())
    }

    fn submit(&self, arguments: &[&str]) -> Result<String> {
        let output = self.echoed(arguments)?.stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "that should have worked");
        let id = String::from_utf8(output.stdout)?.trim().to_owned();
        say!("{id}");
        Ok(id)
    }

    fn start_server(&mut self) -> Result<()> {
        let log = self.path().join("server.log");
        let mut server =
            self.rota(&["serve", "--name", "demo"]).stderr(fs::File::create(&log)?).spawn()?;
        let address = self.path().join("rota.sock");
        let up = || socket::connect(&address).is_ok();
        let started = await_that("the server", || {
            up() || server.try_wait().is_ok_and(|ended| ended.is_some())
        });
        self.server = Some(server);
        ensure!(started.is_ok() && up(), "the server did not start: {}", fs::read_to_string(log)?);
        Ok(())
    }
}

impl Drop for Tour {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}
