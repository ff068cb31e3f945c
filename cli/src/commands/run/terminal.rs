//! The user's terminal, while it stands in for a job's.

use std::io::{self, IsTerminal};

use anyhow::Result;
use rota_core::job::{Job, JobId};

use crate::client::keyboard::DETACH_KEYS;
use crate::client::relay::Relay;
use crate::commands::output::Output;
use crate::render::screen;
use crate::sys::terminal::{RawMode, Size};
use crate::sys::{self, terminal_modes::Modes};
use crate::wire::Detail;
use crate::wire::run::{FromSupervisor, Stream};

/// Resets the colours and the scrolling region, and leaves the cursor where it is.
const PLAIN: &str = "\x1b[m\x1b7\x1b[r\x1b8";

pub struct Terminal {
    seat: u64,
    raw_mode: Option<RawMode>,
    is_introduced: bool,
    screen: Screen,
}

enum Screen {
    /// The job wrote output before this client came, and its supervisor has yet to speak.
    Unknown,
    /// With the modes of the job's terminal, which a supervisor of version 1 does not tell.
    ToDraw(Option<String>),
    Live,
}

impl Terminal {
    pub fn new() -> Result<Terminal> {
        let seat = u64::from_le_bytes(sys::random_bytes()?);
        Ok(Terminal { seat, raw_mode: None, is_introduced: false, screen: Screen::Live })
    }

    pub fn rejoining(job: &Job) -> Result<Terminal> {
        let screen = if job.runs.is_empty() { Screen::Live } else { Screen::Unknown };
        Ok(Terminal { screen, ..Terminal::new()? })
    }

    pub fn seat(&self) -> u64 {
        self.seat
    }

    /// Says how to detach, once.
    pub fn introduce(&mut self, id: JobId) {
        if !std::mem::replace(&mut self.is_introduced, true) && io::stdin().is_terminal() {
            note!("rota: in job {id}; {DETACH_KEYS} detaches, and `rota attach {id}` rejoins");
        }
    }

    pub fn enter(&mut self) {
        self.raw_mode = self.raw_mode.take().or_else(RawMode::enter);
    }

    pub fn hear(&mut self, message: FromSupervisor) {
        if matches!(self.screen, Screen::Unknown) {
            let modes = if let FromSupervisor::Modes(modes) = message { Some(modes) } else { None };
            self.screen = Screen::ToDraw(modes);
        }
    }

    /// Draws the job's screen in place of its old output, and says whether new output may follow.
    pub fn catch_up(
        &mut self,
        output: &mut Output,
        detail: &Detail,
        relay: &Relay,
    ) -> Result<bool> {
        let told = match &self.screen {
            Screen::Live => return Ok(true),
            Screen::ToDraw(modes) => modes,
            Screen::Unknown if detail.job.state().is_final() => &None,
            Screen::Unknown => return Ok(false),
        };
        let Some(recent) = output.skip_to_end(detail, screen::WINDOW_BYTES) else {
            return Ok(false);
        };
        let mut modes = Modes::default();
        modes.scan(told.as_ref().map_or(&recent, |told| told.as_bytes()));
        Stream::Out.write(screen::redraw(&recent, &modes, Size::current()).as_bytes())?;
        if modes.has_alternate_screen() {
            relay.provoke_redraw();
        }
        output.modes = Some(modes);
        self.screen = Screen::Live;
        Ok(true)
    }

    /// Undoes what the job's programs have done to the terminal.
    pub fn leave(&mut self, output: &mut Output) {
        let leaving = output.modes.replace(Modes::default()).unwrap_or_default().leaving();
        if io::stdout().is_terminal() && (self.raw_mode.is_some() || !leaving.is_empty()) {
            let _ = Stream::Out.write((leaving + PLAIN).as_bytes());
        }
        self.raw_mode = None;
    }
}
