//! An expression with Java's meaning made explicit, and its rendering for Rust's engines.

use super::alphabet::Alphabet;
use super::anchors;
use super::sets::CharSet;

#[derive(Debug, Clone)]
pub enum Node {
    Char(CharSet),
    /// `\R`
    LineBreak,
    Start,
    End,
    /// `$`: the end, or just before a last line break.
    EndOfLastLine {
        unix_lines: bool,
    },
    /// `\b`, or `\B` if not `wanted`, with its meaning spelled out in lookarounds.
    WordBoundary {
        wanted: bool,
        body: Box<Node>,
    },
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    Group(Group, Box<Node>),
    Repeat {
        body: Box<Node>,
        min: u32,
        max: Option<u32>,
        lazy: bool,
    },
    Backreference {
        group: usize,
        ignore_case: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Group {
    Capture,
    Atomic,
    Ahead,
    NotAhead,
    Behind,
    NotBehind,
}

impl Group {
    pub fn around(self, body: Node) -> Node {
        Node::Group(self, Box::new(body))
    }

    pub fn is_lookaround(self) -> bool {
        !matches!(self, Self::Capture | Self::Atomic)
    }
}

impl Node {
    pub const EMPTY: Self = Self::Sequence(Vec::new());

    pub fn repeat(self, min: u32, max: Option<u32>) -> Self {
        Self::Repeat {
            body: Box::new(self),
            min,
            max,
            lazy: false,
        }
    }

    /// Whether this node or any below it passes the test.
    pub fn any<'a>(&'a self, test: &mut impl FnMut(&'a Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Sequence(nodes) | Self::Choice(nodes) => {
                    nodes.iter().any(|node| node.any(test))
                }
                Self::Group(_, body)
                | Self::Repeat { body, .. }
                | Self::WordBoundary { body, .. } => body.any(test),
                _ => false,
            }
    }

    /// The fewest and the most characters that the node can consume.
    pub fn width(&self) -> (u32, Option<u32>) {
        match self {
            Self::Char(_) => (1, Some(1)),
            Self::LineBreak => (1, Some(2)),
            Self::Start | Self::End | Self::EndOfLastLine { .. } | Self::WordBoundary { .. } => {
                (0, Some(0))
            }
            Self::Group(kind, _) if kind.is_lookaround() => (0, Some(0)),
            Self::Group(_, body) => body.width(),
            Self::Backreference { .. } => (0, None),
            Self::Sequence(nodes) => nodes.iter().map(Self::width).fold((0, Some(0)), |a, b| {
                (
                    a.0.saturating_add(b.0),
                    a.1.zip(b.1).map(|(a, b)| a.saturating_add(b)),
                )
            }),
            Self::Choice(nodes) => nodes
                .iter()
                .map(Self::width)
                .fold((u32::MAX, Some(0)), |a, b| {
                    (a.0.min(b.0), a.1.zip(b.1).map(|(a, b)| a.max(b)))
                }),
            Self::Repeat { body, min, max, .. } => {
                let (fewest, most) = body.width();
                (
                    fewest.saturating_mul(*min),
                    most.zip(*max).map(|(a, b)| a.saturating_mul(b)),
                )
            }
        }
    }

    pub fn needs_backtracking(&self) -> bool {
        self.any(&mut |node| match node {
            Self::Group(kind, _) => *kind != Group::Capture,
            _ => matches!(
                node,
                Self::Backreference { .. } | Self::EndOfLastLine { .. }
            ),
        })
    }

    /// A match takes the whole value, so a `$` with nothing after it can only be the very end.
    /// That keeps the everyday `^…$` on the linear engine.
    pub fn simplify_end(&mut self) {
        match self {
            Self::EndOfLastLine { .. } => *self = Self::End,
            Self::Sequence(nodes) => nodes.last_mut().into_iter().for_each(Self::simplify_end),
            Self::Choice(nodes) => nodes.iter_mut().for_each(Self::simplify_end),
            Self::Group(Group::Capture, body)
            | Self::Repeat {
                body, max: Some(1), ..
            } => body.simplify_end(),
            _ => {}
        }
    }

    pub fn render(&self, alphabet: &Alphabet) -> String {
        let all = |nodes: &[Self]| {
            nodes
                .iter()
                .map(|node| node.render(alphabet))
                .collect::<Vec<_>>()
        };
        match self {
            Self::Char(set) => alphabet.reduce(set).render(),
            Self::LineBreak => anchors::any_line_break().render(alphabet),
            Self::Start => r"\A".into(),
            Self::End => r"\z".into(),
            Self::EndOfLastLine { unix_lines } => {
                anchors::end_of_last_line(*unix_lines).render(alphabet)
            }
            Self::WordBoundary { wanted, body } => match (alphabet.is_ascii(), wanted) {
                (true, true) => r"(?-u:\b)".into(),
                (true, false) => r"(?-u:\B)".into(),
                (false, _) => body.render(alphabet),
            },
            Self::Sequence(nodes) => all(nodes).concat(),
            Self::Choice(nodes) => format!("(?:{})", all(nodes).join("|")),
            Self::Group(kind, body) => {
                let opening = match kind {
                    Group::Capture => "",
                    Group::Atomic => "?>",
                    Group::Ahead => "?=",
                    Group::NotAhead => "?!",
                    Group::Behind => "?<=",
                    Group::NotBehind => "?<!",
                };
                format!("({opening}{})", body.render(alphabet))
            }
            // The backtracking engine will not repeat what consumes nothing, and once is enough.
            Self::Repeat { body, min, .. } if body.width().1 == Some(0) => {
                format!(
                    "(?:{}{})",
                    body.render(alphabet),
                    if *min == 0 { "|" } else { "" }
                )
            }
            Self::Repeat {
                body,
                min,
                max,
                lazy,
            } => {
                let max = max.map_or(String::new(), |max| max.to_string());
                format!(
                    "(?:{}){{{min},{max}}}{}",
                    body.render(alphabet),
                    if *lazy { "?" } else { "" }
                )
            }
            Self::Backreference { group, ignore_case } => {
                format!(r"(?{}:\{group})", if *ignore_case { "i" } else { "" })
            }
        }
    }
}
