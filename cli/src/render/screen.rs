//! Drawing a job's screen in a terminal that has just attached. The old output goes through an
//! emulator and never to the terminal, which would answer each query in it by typing.

use std::num::NonZeroU16;

use crate::sys::terminal::Size;
use crate::sys::terminal_modes::Modes;

/// How much of the end of the output the screen is made from.
pub const WINDOW_BYTES: u64 = 512 << 10;
const SCROLLBACK_LINES: usize = 1000;
/// The emulator keeps every cell, and a terminal may claim any size.
const MAX_SIDE: u16 = 1000;

pub fn redraw(output: &[u8], modes: &Modes, size: Size) -> String {
    let side = |cells: u16| NonZeroU16::new(cells.clamp(2, MAX_SIDE)).unwrap_or(NonZeroU16::MIN);
    let (rows, columns) = (side(size.rows), side(size.columns));
    let mut emulator = vt100::Parser::new(rows, columns, SCROLLBACK_LINES);
    emulator.process(output);
    // The drawing shows or hides the cursor, and the output that chose may be older than the window.
    emulator.process(if modes.hides_cursor() { b"\x1b[?25l" } else { b"\x1b[?25h" });
    let present = emulator.screen().contents_formatted();
    // The lines under a full-screen program show again when it ends.
    if emulator.screen().alternate_screen() {
        emulator.process(b"\x1b[?1049l");
    }
    let screen = emulator.screen_mut();
    let mut drawing = String::new();
    for back in (1..=screen.scrollback_len()).rev() {
        screen.set_scrollback(back);
        drawing.extend(screen.rows(0, columns.get()).next());
        drawing += "\r\n";
    }
    screen.set_scrollback(0);
    // What the terminal shows now moves into its scrollback, where clearing the screen spares it.
    drawing += &"\n".repeat(usize::from(rows.get()) - 1);
    if modes.has_alternate_screen() {
        drawing += &screen.contents_formatted();
    }
    drawing + &modes.entering() + &present
}
