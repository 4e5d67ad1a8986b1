//! Keeps compiled expressions small.
//!
//! `\p{L}{1,1000}` spelled out in UTF-8 takes tens of megabytes. But an expression cannot tell
//! apart two characters that lie in the same sets, so one stand-in serves for each such kind: sets
//! keep only ASCII and the stand-ins, and a value is respelled with them before it is matched.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use super::anchors;
use super::sets::CharSet;
use super::tree::Node;

#[derive(Debug)]
pub struct Alphabet {
    /// Where each run of like characters starts, and its stand-in.
    runs: Vec<(char, char)>,
    letters: CharSet,
}

impl Alphabet {
    pub fn of(tree: &Node) -> Self {
        // `$` and `\R` tell these apart, with no set of their own in the tree.
        let line_breaks = anchors::line_breaks(false);
        let mut sets = vec![&line_breaks];
        let has_backreference = tree.any(&mut |node| {
            if let Node::Char(set) = node
                && !sets.contains(&set)
            {
                sets.push(set);
            }
            matches!(node, Node::Backreference { .. })
        });
        // A backreference tells any two characters apart.
        if has_backreference {
            return Self {
                runs: Vec::new(),
                letters: CharSet::all(),
            };
        }

        let edges = sets
            .iter()
            .flat_map(|set| set.edges())
            .filter(|c| !c.is_ascii());
        let starts: BTreeSet<char> = edges.chain(['\u{80}']).collect();
        let mut stand_ins: HashMap<Vec<bool>, char> = HashMap::new();
        let runs = starts.into_iter().map(|start| {
            let kind = sets.iter().map(|set| set.contains(start)).collect();
            (start, *stand_ins.entry(kind).or_insert(start))
        });
        let runs = runs.collect();
        Self {
            runs,
            letters: CharSet::range(0, 0x7f) | stand_ins.into_values().collect(),
        }
    }

    /// For values that are known to be ASCII.
    pub fn ascii() -> Self {
        Self {
            runs: Vec::new(),
            letters: CharSet::range(0, 0x7f),
        }
    }

    pub fn is_ascii(&self) -> bool {
        self.letters == Self::ascii().letters
    }

    pub fn reduce(&self, set: &CharSet) -> CharSet {
        set.clone() & self.letters.clone()
    }

    pub fn spell<'a>(&self, value: &'a str) -> Cow<'a, str> {
        if value.is_ascii() || self.runs.is_empty() {
            return value.into();
        }
        let stand_in = |c: char| match c.is_ascii() {
            true => c,
            false => self.runs[self.runs.partition_point(|run| run.0 <= c) - 1].1,
        };
        // A stand-in is the first of its kind, so it is never longer.
        let mut spelled = String::with_capacity(value.len());
        spelled.extend(value.chars().map(stand_in));
        spelled.into()
    }
}
