//! `java.util.regex`, by translation.
//!
//! An expression is parsed in Java's dialect into a tree whose character sets are spelled out, so
//! no shorthand or flag is left for Rust's engines to read their own way. Syntax whose behaviour
//! we cannot reproduce is refused, like syntax that Java refuses.

mod alphabet;
mod anchors;
mod class;
mod escape;
mod parser;
mod properties;
mod repetition;
mod scanner;
mod sets;
mod shortcut;
mod table;
mod tree;

use alphabet::Alphabet;
use shortcut::Shortcut;
use table::Table;

const MAX_EXPRESSION_CHARS: usize = 20_000;
const MAX_COMPILED_BYTES: usize = 10 << 20;
const MAX_BACKTRACKS: usize = 1_000_000;
/// A lookaround may scan the whole value at each position, which no backtrack count sees.
const MAX_BACKTRACKED_BYTES: usize = 20_000;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error("invalid regex: {0}")]
    Invalid(&'static str),
    #[error("unsupported regex: {0}")]
    Unsupported(&'static str),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("Value is too long or complex for the regex to check")]
pub struct LimitReached;

#[derive(Debug)]
pub struct Pattern {
    engine: Engine,
    alphabet: Alphabet,
}

#[derive(Debug)]
enum Engine {
    Table(Table),
    Linear(regex::Regex),
    Backtracking(fancy_regex::Regex, Option<Shortcut>),
}

impl Pattern {
    pub fn compile(expression: &str) -> Result<Self, PatternError> {
        const TOO_LARGE: PatternError = PatternError::Unsupported("too large or too complex");
        if expression.chars().count() > MAX_EXPRESSION_CHARS {
            return Err(TOO_LARGE);
        }
        let mut tree = parser::parse(expression)?;
        tree.simplify_end();
        let alphabet = Alphabet::of(&tree);
        let translated = format!(r"\A{}\z", tree.render(&alphabet));
        let engine = if tree.needs_backtracking() {
            fancy_regex::RegexBuilder::new(&translated)
                .backtrack_limit(MAX_BACKTRACKS)
                .delegate_size_limit(MAX_COMPILED_BYTES)
                .backref_fold(Some(|c| c.to_ascii_lowercase()))
                .build()
                .map(|regex| Engine::Backtracking(regex, Shortcut::of(&tree)))
                .ok()
        } else if let Some(table) = Table::of(&translated, &alphabet) {
            Some(Engine::Table(table))
        } else {
            let mut builder = regex::RegexBuilder::new(&translated);
            builder
                .size_limit(MAX_COMPILED_BYTES)
                .build()
                .map(Engine::Linear)
                .ok()
        };
        Ok(Self {
            engine: engine.ok_or(TOO_LARGE)?,
            alphabet,
        })
    }

    /// Whether the whole value matches, as `String.matches`.
    pub fn matches(&self, value: &str) -> Result<bool, LimitReached> {
        let spelled = || self.alphabet.spell(value);
        match &self.engine {
            Engine::Table(table) => Ok(table.matches(self.alphabet.places(value))),
            Engine::Linear(regex) => Ok(regex.is_match(&spelled())),
            Engine::Backtracking(..) if value.len() > MAX_BACKTRACKED_BYTES => Err(LimitReached),
            Engine::Backtracking(_, Some(shortcut)) if value.is_ascii() => {
                Ok(shortcut.matches(value))
            }
            Engine::Backtracking(regex, _) => regex.is_match(&*spelled()).map_err(|_| LimitReached),
        }
    }
}
