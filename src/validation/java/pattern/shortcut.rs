//! Spares everyday expressions the backtracking engine, when the value is ASCII.
//!
//! A lookahead at the very start is a test of its own on the value, and in ASCII Java's `\b` is
//! Rust's. So `^(?!.*\bnone\b).+$` comes down to two tables.

use super::alphabet::Alphabet;
use super::table::Table;
use super::tree::{Group, Node};

/// Expressions, each with whether it must match.
#[derive(Debug)]
pub struct Shortcut(Vec<(Table, bool)>);

impl Shortcut {
    /// `None` if some part still needs backtracking, or is too large for a table.
    pub fn of(tree: &Node) -> Option<Self> {
        const ANYTHING: &str = "(?s:.*)";
        let ascii = Alphabet::ascii();
        let compile =
            |node: &Node, rest| Table::of(&format!(r"{}{rest}\z", node.render(&ascii)), &ascii);
        let mut nodes = match tree {
            Node::Sequence(nodes) => nodes.as_slice(),
            other => std::slice::from_ref(other),
        };
        let mut tests = Vec::new();
        while let [first, rest @ ..] = nodes {
            match first {
                Node::Start => {}
                Node::Group(Group::Ahead, body) => tests.push((compile(body, ANYTHING)?, true)),
                Node::Group(Group::NotAhead, body) => tests.push((compile(body, ANYTHING)?, false)),
                _ => break,
            }
            nodes = rest;
        }
        tests.push((compile(&Node::Sequence(nodes.to_vec()), "")?, true));
        Some(Self(tests))
    }

    pub fn matches(&self, ascii: &str) -> bool {
        let places = || ascii.bytes().map(usize::from);
        (self.0.iter()).all(|(table, wanted)| table.matches(places()) == *wanted)
    }
}
