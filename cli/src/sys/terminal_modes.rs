//! The modes that a program has switched its terminal to, going by its output. They must be undone
//! when its user detaches, and set again in the next terminal.

use std::collections::BTreeSet;

const ESCAPE: u8 = 0x1b;
const MAX_SEQUENCE_BYTES: usize = 64;
const ALTERNATE_SCREEN: &str = "[?1049h";
const HIDDEN_CURSOR: &str = "[?25l";

/// What follows the escape character to enter each mode, and to leave it.
const MODES: [(&str, &str); 16] = [
    (ALTERNATE_SCREEN, "[?1049l"),
    // Cursor keys, the keypad, no wrapping, and a hidden cursor.
    ("[?1h", "[?1l"),
    ("=", ">"),
    ("[?7l", "[?7h"),
    (HIDDEN_CURSOR, "[?25h"),
    // Reports of the mouse and of the focus.
    ("[?9h", "[?9l"),
    ("[?1000h", "[?1000l"),
    ("[?1002h", "[?1002l"),
    ("[?1003h", "[?1003l"),
    ("[?1004h", "[?1004l"),
    ("[?1005h", "[?1005l"),
    ("[?1006h", "[?1006l"),
    ("[?1015h", "[?1015l"),
    // Bracketed paste, and xterm's and kitty's codes for modified keys.
    ("[?2004h", "[?2004l"),
    ("[>4;2m", "[>4;m"),
    ("[>1u", "[<u"),
];

#[derive(Default)]
pub struct Modes {
    /// Positions in `MODES`.
    entered: BTreeSet<usize>,
    /// What has come of an escape sequence that is not yet complete.
    sequence: Option<String>,
}

impl Modes {
    pub fn scan(&mut self, output: &[u8]) {
        for &byte in output {
            if byte == ESCAPE {
                self.sequence = Some(String::new());
            } else if let Some(mut sequence) = self.sequence.take() {
                sequence.push(byte.into());
                let goes_on = sequence == "[" || sequence.starts_with('[') && byte < b'@';
                if !goes_on {
                    self.apply(&sequence);
                } else if sequence.len() < MAX_SEQUENCE_BYTES {
                    self.sequence = Some(sequence);
                }
            }
        }
    }

    fn apply(&mut self, sequence: &str) {
        match sequence {
            "c" => self.entered.clear(),
            "[>4m" | "[>4;0m" => self.switch("[>4;m"),
            _ if sequence.ends_with('u') && sequence.starts_with("[>") => self.switch("[>1u"),
            _ if sequence.ends_with('u') && sequence.starts_with("[<") => self.switch("[<u"),
            _ if let Some(rest) = sequence.strip_prefix("[?")
                && let Some(numbers) = rest.strip_suffix(['h', 'l']) =>
            {
                for number in numbers.split(';') {
                    let number = if matches!(number, "47" | "1047") { "1049" } else { number };
                    self.switch(&format!("[?{number}{}", &rest[numbers.len()..]));
                }
            }
            _ => self.switch(sequence),
        }
    }

    fn switch(&mut self, sequence: &str) {
        for (mode, &(enter, leave)) in MODES.iter().enumerate() {
            if sequence == enter {
                self.entered.insert(mode);
            } else if sequence == leave {
                self.entered.remove(&mode);
            }
        }
    }

    pub fn has_alternate_screen(&self) -> bool {
        self.has(ALTERNATE_SCREEN)
    }

    pub fn hides_cursor(&self) -> bool {
        self.has(HIDDEN_CURSOR)
    }

    fn has(&self, enter: &str) -> bool {
        self.entered.iter().any(|&mode| MODES[mode].0 == enter)
    }

    /// The output that takes a plain terminal to these modes.
    pub fn entering(&self) -> String {
        self.entered.iter().map(|&mode| format!("\x1b{}", MODES[mode].0)).collect()
    }

    /// The output that takes the terminal back.
    pub fn leaving(&self) -> String {
        self.entered.iter().map(|&mode| format!("\x1b{}", MODES[mode].1)).collect()
    }
}

#[cfg(test)]
#[test]
fn modes_are_followed_across_reads_and_queries_are_not_kept() {
    let mut modes = Modes::default();
    for byte in b"\x1b[?1049h\x1b[6n\x1b[?1006;1000h\x1b[?25l\x1b=\xff\x1b[?\xc3h\x1b[?25h\x1b[c" {
        modes.scan(&[*byte]);
    }
    assert_eq!(modes.entering(), "\x1b[?1049h\x1b=\x1b[?1000h\x1b[?1006h");
    modes.scan(modes.leaving().as_bytes());
    assert_eq!(modes.entering(), "");
}
