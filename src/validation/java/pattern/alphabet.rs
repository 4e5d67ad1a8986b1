//! Keeps compiled expressions small.
//!
//! `\p{L}{1,1000}` spelled out in UTF-8 takes tens of megabytes. But an expression cannot tell
//! apart two characters that lie in the same sets, so one stand-in serves for each such kind: sets
//! keep only ASCII and the stand-ins, and a value is respelled with them before it is matched.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use super::anchors;
use super::sets::CharSet;
use super::tree::Node;

/// Below this lie the alphabets of Europe and its punctuation.
const FIRST_UNCOMMON: char = '\u{2100}';

#[derive(Debug)]
pub struct Alphabet {
    /// ASCII in order, then the stand-ins.
    letters: Vec<char>,
    /// The characters that sets keep.
    kept: CharSet,
    /// Where each run of like characters starts, and its stand-in's place in `letters`.
    runs: Vec<(char, u32)>,
    /// The same for each common character, which spares a search. It is made when first needed.
    common: OnceLock<Vec<u32>>,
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
                kept: CharSet::all(),
                ..Self::ascii()
            };
        }

        let edges = sets
            .iter()
            .flat_map(|set| set.edges())
            .filter(|c| !c.is_ascii());
        let starts: BTreeSet<char> = edges.chain(['\u{80}']).collect();
        let (mut letters, mut places) = (Self::ascii().letters, HashMap::new());
        let runs = Vec::from_iter(starts.into_iter().map(|start| {
            let kind = Vec::from_iter(sets.iter().map(|set| set.contains(start)));
            let place = places.entry(kind).or_insert_with(|| {
                letters.push(start);
                letters.len() as u32 - 1
            });
            (start, *place)
        }));
        Self::new(letters, runs)
    }

    /// For values that are known to be ASCII.
    pub fn ascii() -> Self {
        Self::new(Vec::from_iter('\0'..='\x7f'), Vec::new())
    }

    fn new(letters: Vec<char>, runs: Vec<(char, u32)>) -> Self {
        Self {
            kept: letters.iter().copied().collect(),
            letters,
            runs,
            common: OnceLock::new(),
        }
    }

    pub fn is_ascii(&self) -> bool {
        !self.kept.contains('\u{80}')
    }

    pub fn letters(&self) -> &[char] {
        &self.letters
    }

    pub fn reduce(&self, set: &CharSet) -> CharSet {
        set.clone() & self.kept.clone()
    }

    pub fn spell<'a>(&self, value: &'a str) -> Cow<'a, str> {
        if value.is_ascii() || self.runs.is_empty() {
            return value.into();
        }
        self.places(value)
            .map(|place| self.letters[place])
            .collect()
    }

    /// For each character, the place in `letters` of itself or its stand-in.
    pub fn places(&self, value: &str) -> impl Iterator<Item = usize> {
        value.chars().map(|c| match c.is_ascii() {
            true => c as usize,
            false => self.place_of_stand_in(c) as usize,
        })
    }

    fn place_of_stand_in(&self, c: char) -> u32 {
        let search = |c: char| self.runs[self.runs.partition_point(|run| run.0 <= c) - 1].1;
        let all_common = || ('\u{80}'..FIRST_UNCOMMON).map(search).collect();
        match c < FIRST_UNCOMMON {
            true => self.common.get_or_init(all_common)[c as usize - 0x80],
            false => search(c),
        }
    }
}
