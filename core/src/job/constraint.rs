//! `--constraint`: an expression over a node's features.

use crate::prelude::*;
use crate::text::split_while;
use crate::words::serde_as_text;

/// The bound on a constraint's text also bounds the depth of the parser's recursion.
const MAX_LEN: usize = 256;

/// Features that a node must have, as in `nvme&(a100|h100)`. `&` binds tighter than `|`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Constraint {
    text: String,
    root: Term,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Term {
    Feature(String),
    All(Vec<Term>),
    Any(Vec<Term>),
}

impl Constraint {
    pub(crate) fn is_met_by(&self, features: &[String]) -> bool {
        self.root.is_met_by(features)
    }

    pub(crate) fn is_feature_name(name: &str) -> bool {
        !name.is_empty() && name.chars().all(in_feature_name)
    }
}

impl Term {
    fn is_met_by(&self, features: &[String]) -> bool {
        match self {
            Term::Feature(name) => features.contains(name),
            Term::All(terms) => terms.iter().all(|term| term.is_met_by(features)),
            Term::Any(terms) => terms.iter().any(|term| term.is_met_by(features)),
        }
    }
}

fn in_feature_name(c: char) -> bool {
    c.is_alphanumeric() || "_-.:=+".contains(c)
}

/// What is left to parse.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn eat(&mut self, marks: &[char]) -> bool {
        self.0 = self.0.trim_start();
        let rest = self.0.strip_prefix(marks);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn joined(&mut self, marks: &[char], next: fn(&mut Self) -> Option<Term>) -> Option<Vec<Term>> {
        let mut terms = vec![next(self)?];
        while self.eat(marks) {
            terms.push(next(self)?);
        }
        Some(terms)
    }

    fn any(&mut self) -> Option<Term> {
        self.joined(&['|'], Self::all).map(Term::Any)
    }

    fn all(&mut self) -> Option<Term> {
        self.joined(&['&', ','], Self::atom).map(Term::All)
    }

    fn atom(&mut self) -> Option<Term> {
        for (open, close) in [('(', ')'), ('[', ']')] {
            if self.eat(&[open]) {
                let term = self.any()?;
                return self.eat(&[close]).then_some(term);
            }
        }
        let (name, rest) = split_while(self.0, in_feature_name);
        self.0 = rest;
        (!name.is_empty()).then(|| Term::Feature(name.into()))
    }
}

impl FromStr for Constraint {
    type Err = String;

    fn from_str(text: &str) -> Result<Constraint, String> {
        if text.len() > MAX_LEN {
            return Err(format!("a constraint has at most {MAX_LEN} bytes"));
        }
        let mut parser = Parser(text);
        match parser.any() {
            Some(root) if parser.0.trim().is_empty() => {
                Ok(Constraint { text: text.split_whitespace().collect(), root })
            }
            _ => Err(format!("`{text}` is not a constraint; join features with & and |")),
        }
    }
}

impl Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

serde_as_text!(Constraint);

#[cfg(test)]
mod tests {
    use super::*;

    fn met(text: &str, features: &[&str]) -> bool {
        let features: Vec<String> = features.iter().map(|f| f.to_string()).collect();
        text.parse::<Constraint>().unwrap().is_met_by(&features)
    }

    #[test]
    fn and_binds_tighter_than_or() {
        assert!(met("a|b&c", &["a"]));
        assert!(!met("(a|b)&c", &["a"]));
        assert!(met("[a | b] & GPU_CC:7.5", &["b", "GPU_CC:7.5"]));
    }

    #[test]
    fn broken_constraints_are_errors() {
        for text in ["", "a|", "&a", "(a", "a)", "a b", "a*2", &"(".repeat(9999)] {
            assert!(text.parse::<Constraint>().is_err(), "{text}");
        }
    }
}
