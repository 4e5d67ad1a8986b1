//! Sets of characters, and Java's two ways of ignoring case.

use std::ops::{BitAnd, BitOr, Not};
use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

/// The characters of Unicode 13, which is Java 17's.
pub static ASSIGNED: LazyLock<CharSet> = LazyLock::new(|| CharSet::of(r"[\p{Age=13.0}&&\P{Cn}]"));

/// Each character that has another case, with its upper case and the lower case of that.
static CASED: LazyLock<Vec<[char; 3]>> = LazyLock::new(|| {
    let changing = CharSet::of(r"\p{Changes_When_Casemapped}") & ASSIGNED.clone();
    changing
        .0
        .iter()
        .flat_map(|range| range.start()..=range.end())
        .map(cases_of)
        .collect()
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Case {
    Exact,
    IgnoreAscii,
    IgnoreUnicode,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CharSet(ClassUnicode);

impl CharSet {
    pub fn all() -> Self {
        Self::range(0, char::MAX.into())
    }

    /// A class of two or more characters in Rust's syntax, written in this program.
    pub fn of(class: &str) -> Self {
        Self::parse(class).expect("a valid class")
    }

    pub fn parse(class: &str) -> Option<Self> {
        match regex_syntax::parse(class).ok()?.into_kind() {
            HirKind::Class(Class::Unicode(class)) => Some(Self(class)),
            HirKind::Literal(literal) => Some(str::from_utf8(&literal.0).ok()?.chars().collect()),
            _ => None,
        }
    }

    /// Surrogates, which no value can hold, are left out.
    pub fn range(first: u32, last: u32) -> Self {
        let first = char::from_u32(first).unwrap_or('\u{e000}');
        let last = char::from_u32(last).unwrap_or('\u{d7ff}');
        Self(ClassUnicode::new(
            (first <= last).then(|| ClassUnicodeRange::new(first, last)),
        ))
    }

    /// What one character of an expression matches.
    pub fn literal(code: u32, case: Case) -> Self {
        let exact = Self::range(code, code);
        match (case, char::from_u32(code).map(cases_of)) {
            (Case::IgnoreUnicode, Some([_, upper, folded])) if upper != folded => CASED
                .iter()
                .filter(|other| other[2] == folded)
                .map(|other| other[0])
                .collect(),
            (Case::IgnoreAscii, _) => exact.in_any(case),
            _ => exact,
        }
    }

    /// What a range such as `a-z` matches.
    pub fn in_any(self, case: Case) -> Self {
        let others: Self = match case {
            Case::Exact => return self,
            Case::IgnoreAscii => ('A'..='z')
                .filter(|c| {
                    self.contains(c.to_ascii_uppercase()) || self.contains(c.to_ascii_lowercase())
                })
                .collect(),
            Case::IgnoreUnicode => {
                let reached = CASED
                    .iter()
                    .filter(|cases| cases.iter().any(|&c| self.contains(c)));
                reached.map(|cases| cases[0]).collect()
            }
        };
        self | others
    }

    pub fn contains(&self, c: char) -> bool {
        let ranges = self.0.ranges();
        ranges
            .get(ranges.partition_point(|range| range.end() < c))
            .is_some_and(|range| range.start() <= c)
    }

    /// Each character at which membership changes.
    pub fn edges(&self) -> impl Iterator<Item = char> {
        let after = |c: char| (c..=char::MAX).nth(1);
        self.0
            .iter()
            .flat_map(move |range| [Some(range.start()), after(range.end())])
            .flatten()
    }

    pub fn render(&self) -> String {
        let code = |c: char| format!(r"\x{{{:x}}}", u32::from(c));
        let ranges: String = self
            .0
            .iter()
            .map(|range| code(range.start()) + "-" + &code(range.end()))
            .collect();
        if ranges.is_empty() {
            r"[^\x00-\x{10ffff}]".into()
        } else {
            format!("[{ranges}]")
        }
    }
}

/// Java maps one character to one, and knows only those that it has.
fn cases_of(c: char) -> [char; 3] {
    fn simple(c: char, mut mapped: impl ExactSizeIterator<Item = char>) -> char {
        let one_to_one = mapped.len() == 1 || c == 'İ';
        mapped
            .next()
            .filter(|&to| one_to_one && ASSIGNED.contains(c) && ASSIGNED.contains(to))
            .unwrap_or(c)
    }
    let upper = simple(c, c.to_uppercase());
    [c, upper, simple(upper, upper.to_lowercase())]
}

impl FromIterator<char> for CharSet {
    fn from_iter<I: IntoIterator<Item = char>>(chars: I) -> Self {
        Self(ClassUnicode::new(
            chars.into_iter().map(|c| ClassUnicodeRange::new(c, c)),
        ))
    }
}

impl BitOr for CharSet {
    type Output = Self;

    fn bitor(mut self, other: Self) -> Self {
        self.0.union(&other.0);
        self
    }
}

impl BitAnd for CharSet {
    type Output = Self;

    fn bitand(mut self, other: Self) -> Self {
        self.0.intersect(&other.0);
        self
    }
}

impl Not for CharSet {
    type Output = Self;

    fn not(mut self) -> Self {
        self.0.negate();
        self
    }
}
