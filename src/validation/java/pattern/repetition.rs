//! Quantifiers. Java's loops have habits that Rust's engines do not share.

use super::PatternError::{self, Unsupported};
use super::tree::{Group, Node};

/// `mode` is the `?` or `+` that may follow a quantifier.
pub fn repeat(
    body: Node,
    min: u32,
    max: Option<u32>,
    mode: Option<char>,
) -> Result<Node, PatternError> {
    let (fewest, most) = body.width();
    // Java leaves a loop at the first round that matches nothing, even short of the minimum.
    if min > 1 && fewest == 0 && most != Some(0) && body.any(&mut is_conditional) {
        return Err(Unsupported("a counted group that can match nothing"));
    }
    let body = match body {
        Node::Char(_) => body,
        // Java does not go back into an earlier round of these.
        Node::LineBreak => Group::Atomic.around(body),
        _ if mode == Some('+') => Group::Atomic.around(body),
        _ if max != Some(1) && body.any(&mut |node| matches!(node, Node::LineBreak)) => {
            return Err(Unsupported(r"\R in a repeated group"));
        }
        _ => body,
    };
    let repeat = Node::Repeat {
        body: Box::new(body),
        min,
        max,
        lazy: mode == Some('?'),
    };
    Ok(if mode == Some('+') {
        Group::Atomic.around(repeat)
    } else {
        repeat
    })
}

/// Whether the node can match nothing in one place and not in another.
fn is_conditional(node: &Node) -> bool {
    match node {
        Node::Start | Node::End | Node::EndOfLastLine { .. } | Node::Backreference { .. } => true,
        Node::Group(kind, _) => *kind != Group::Capture,
        _ => false,
    }
}

/// Whether Java can work out how far back a lookbehind reaches. It gives up on a repeated group
/// that has choices in it.
pub fn has_obvious_maximum(lookbehind: &Node) -> bool {
    let mut offers_choice = |node: &Node| match node {
        Node::Repeat { min, max, .. } => Some(*min) != *max,
        _ => matches!(node, Node::Choice(_)),
    };
    let mut is_opaque = |node: &Node| matches!(node, Node::Repeat { body, min, max, .. } if (*min, *max) != (0, Some(1)) && body.any(&mut offers_choice));
    lookbehind.width().1.is_some() && !lookbehind.any(&mut is_opaque)
}
