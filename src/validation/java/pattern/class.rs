//! Character classes: `[…]`.

use super::PatternError::{self, Invalid, Unsupported};
use super::escape::{Escape, escape};
use super::parser::deeper;
use super::scanner::Scanner;
use super::sets::CharSet;

const UNCLOSED: PatternError = Invalid("an unclosed character class");
const ODD_INTERSECTION: PatternError = Unsupported("an && that lacks a plain operand on each side");

/// Reads what follows an opening bracket.
pub fn class(scanner: &mut Scanner, depth: usize) -> Result<CharSet, PatternError> {
    let negated = scanner.ahead(0) == Some('^') && scanner.eat('^');
    let set = members(scanner, deeper(depth)?)?;
    scanner.take();
    Ok(if negated { !set } else { set })
}

/// Reads up to the closing bracket, which is a literal if it comes first.
fn members(scanner: &mut Scanner, depth: usize) -> Result<CharSet, PatternError> {
    let mut set: Option<CharSet> = None;
    loop {
        set = Some(match (scanner.peek().ok_or(UNCLOSED)?, set) {
            (']', Some(set)) => return Ok(set),
            ('&', set) if scanner.ahead(1) == Some('&') => {
                set.ok_or(ODD_INTERSECTION)? & operand(scanner, depth)?
            }
            ('&', _) if scanner.flags.comments => {
                return Err(Unsupported("a lone & in a class under (?x)"));
            }
            (_, Some(set)) => set | member(scanner, depth)?,
            (_, None) => member(scanner, depth)?,
        });
    }
}

/// Reads an `&&` and its right-hand side.
fn operand(scanner: &mut Scanner, depth: usize) -> Result<CharSet, PatternError> {
    scanner.take_raw();
    scanner.take_raw();
    let mut parts = Vec::new();
    loop {
        match scanner.peek().ok_or(UNCLOSED)? {
            '&' if scanner.ahead(1) != Some('&') => return Err(ODD_INTERSECTION),
            ']' | '&' => {
                return parts
                    .into_iter()
                    .reduce(|a, b| a | b)
                    .ok_or(ODD_INTERSECTION);
            }
            '[' => parts.push(member(scanner, depth)?),
            _ => parts.push(members(scanner, deeper(depth)?)?),
        }
    }
}

/// A nested class, a shorthand, a range or one character.
fn member(scanner: &mut Scanner, depth: usize) -> Result<CharSet, PatternError> {
    if scanner.eat('[') {
        return class(scanner, depth);
    }
    let first = match endpoint(scanner, scanner.ahead(2) == Some('-'))? {
        Escape::Literal(code) => code,
        Escape::Set(set) => return Ok(set),
    };
    if scanner.peek() != Some('-') || matches!(scanner.ahead(1), Some('[' | ']')) {
        return Ok(CharSet::literal(first, scanner.flags.case()));
    }
    scanner.take();
    match endpoint(scanner, true)? {
        Escape::Literal(last) if first <= last => {
            Ok(CharSet::range(first, last).in_any(scanner.flags.case()))
        }
        _ => Err(Invalid("an illegal character range")),
    }
}

fn endpoint(scanner: &mut Scanner, beside_hyphen: bool) -> Result<Escape, PatternError> {
    match scanner.take().ok_or(UNCLOSED)? {
        // In a range, `\v` keeps its old meaning of a vertical tab.
        '\\' if beside_hyphen && scanner.ahead(0) == Some('v') && scanner.eat('v') => {
            Ok(Escape::Literal(0x0b))
        }
        '\\' => escape(scanner),
        c => Ok(Escape::Literal(c.into())),
    }
}
