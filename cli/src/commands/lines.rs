//! A job's output as lines. A progress bar rewrites its line after each carriage return, so a line
//! here is what a terminal would be left showing.

/// A longer line is broken, so that one that never ends is seen and takes no more memory.
const MAX_HELD: usize = 1 << 20;

/// The last lines of the text, and how many it has, counting no further than one more than wanted.
pub fn last_lines(text: &[u8], count: usize) -> (Vec<u8>, usize) {
    let lines = text.split_inclusive(|&byte| byte == b'\n').rev();
    let lines: Vec<&[u8]> = lines.take(count.saturating_add(1)).collect();
    let wanted = lines.iter().take(count).rev();
    (wanted.flat_map(|line| last_writing(line)).copied().collect(), lines.len())
}

/// The line from its last carriage return that any text follows.
fn last_writing(line: &[u8]) -> &[u8] {
    let end = line.iter().rposition(|byte| !b"\r\n".contains(byte)).unwrap_or(0);
    &line[line[..end].iter().rposition(|&byte| byte == b'\r').map_or(0, |at| at + 1)..]
}

/// Holds a line back until it is whole, so that the lines of several jobs do not mix.
#[derive(Default)]
pub struct Labeller(Vec<u8>);

impl Labeller {
    /// The lines that these bytes complete, each after the label.
    pub fn push(&mut self, label: &str, bytes: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.0.extend(part);
            self.0.drain(..self.0.len() - last_writing(&self.0).len());
            if part.ends_with(b"\n") || self.0.len() > MAX_HELD {
                lines.extend(self.finish(label));
            }
        }
        lines
    }

    /// The line that has been begun, if any.
    pub fn finish(&mut self, label: &str) -> Vec<u8> {
        let line = std::mem::take(&mut self.0);
        if line.is_empty() {
            return line;
        }
        let end = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |at| at + 1);
        [label.as_bytes(), b": ", &line[..end], b"\n"].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewritten_line_counts_once() {
        assert_eq!(last_lines(b"a\n\r1%\r99%\r\nb", 2), (b"99%\r\nb".into(), 3));
        assert_eq!(last_lines(b"a\n\n", 5), (b"a\n\n".into(), 2));
        assert_eq!(last_lines(b"a\n", 0), (Vec::new(), 1));
    }

    #[test]
    fn only_whole_lines_are_labelled() {
        let mut labeller = Labeller::default();
        assert_eq!(labeller.push("1", b"a\n\n1%\r"), b"1: a\n1: \n");
        assert_eq!(labeller.push("1", b"99%\r"), b"");
        assert_eq!(labeller.push("1", b"\nend"), b"1: 99%\n");
        assert_eq!(labeller.finish("1"), b"1: end\n");
    }
}
