//! Spares everyday expressions the backtracking engine, when the value is ASCII.
//!
//! A lookahead at the very start is a test of its own on the value, and in ASCII Java's `\b` is
//! Rust's. So `^(?!.*\bnone\b).+$` comes down to two runs of the linear engine.

use super::alphabet::Alphabet;
use super::linear;
use super::tree::{Group, Node};

/// Expressions, each with whether it must match.
#[derive(Debug)]
pub struct Shortcut(Vec<(regex::Regex, bool)>);

impl Shortcut {
    /// `None` if some part still needs backtracking, which the linear engine refuses to compile.
    pub fn of(tree: &Node) -> Option<Self> {
        let compile =
            |node: &Node, end| linear(&format!(r"\A{}{end}", node.render(&Alphabet::ascii())));
        let mut nodes = match tree {
            Node::Sequence(nodes) => nodes.as_slice(),
            other => std::slice::from_ref(other),
        };
        let mut tests = Vec::new();
        while let [first, rest @ ..] = nodes {
            match first {
                Node::Start => {}
                Node::Group(Group::Ahead, body) => tests.push((compile(body, "")?, true)),
                Node::Group(Group::NotAhead, body) => tests.push((compile(body, "")?, false)),
                _ => break,
            }
            nodes = rest;
        }
        tests.push((compile(&Node::Sequence(nodes.to_vec()), r"\z")?, true));
        Some(Self(tests))
    }

    pub fn matches(&self, ascii: &str) -> bool {
        let passes = |(regex, wanted): &(regex::Regex, bool)| regex.is_match(ascii) == *wanted;
        self.0.iter().all(passes)
    }
}
