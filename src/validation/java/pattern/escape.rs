//! The escapes that mean the same inside and outside a character class.

use super::PatternError::{self, Invalid, Unsupported};
use super::properties;
use super::scanner::Scanner;
use super::sets::CharSet;

pub enum Escape {
    /// A code point, or a lone surrogate.
    Literal(u32),
    Set(CharSet),
}

/// Reads what follows a backslash.
pub fn escape(scanner: &mut Scanner) -> Result<Escape, PatternError> {
    let letter = scanner
        .take_raw()
        .ok_or(Invalid("a backslash at the end"))?;
    if let Some(set) = properties::shorthand(letter, scanner.flags) {
        return Ok(Escape::Set(set));
    }
    Ok(Escape::Literal(match letter {
        'p' => return property(scanner).map(Escape::Set),
        'P' => return property(scanner).map(|set| Escape::Set(!set)),
        'a' => 0x07,
        'e' => 0x1b,
        'f' => 0x0c,
        'n' => 0x0a,
        'r' => 0x0d,
        't' => 0x09,
        'c' => {
            u32::from(
                scanner
                    .take()
                    .ok_or(Invalid("an unfinished control escape"))?,
            ) ^ 64
        }
        '0' => octal(scanner).ok_or(Invalid("a bad octal escape"))?,
        'x' => hexadecimal(scanner).ok_or(Invalid("a bad hexadecimal escape"))?,
        'u' => utf16(scanner).ok_or(Invalid("a bad Unicode escape"))?,
        'N' | 'X' => return Err(Unsupported(r"\N{…} or \X")),
        _ if letter.is_ascii_alphanumeric() => return Err(Invalid("an unknown escape")),
        _ => letter.into(),
    }))
}

fn property(scanner: &mut Scanner) -> Result<CharSet, PatternError> {
    if scanner.flags.comments && scanner.ahead(0) != Some('{') {
        return Err(Unsupported(r"\p without braces under (?x)"));
    }
    let name = match scanner.take_raw() {
        Some('{') => {
            let length = (0..).map_while(|n| scanner.ahead(n)).position(|c| c == '}');
            let length = length.ok_or(Invalid("an unclosed property name"))?;
            let name = (0..length).filter_map(|_| scanner.take_raw()).collect();
            scanner.take_raw();
            name
        }
        letter => String::from_iter(letter),
    };
    properties::property(&name, scanner.flags).ok_or(Unsupported("an unknown character property"))
}

fn octal(scanner: &mut Scanner) -> Option<u32> {
    let mut digit = || scanner.take_if(|c| c.is_digit(8))?.to_digit(8);
    let first = digit()?;
    let more = if first <= 3 { 2 } else { 1 };
    Some(
        (0..more)
            .map_while(|_| digit())
            .fold(first, |code, digit| code * 8 + digit),
    )
}

fn hexadecimal(scanner: &mut Scanner) -> Option<u32> {
    if !scanner.eat('{') {
        return hex_digits(scanner, 2);
    }
    let code = u32::from_str_radix(&scanner.take_while(|c| c.is_ascii_hexdigit()), 16).ok()?;
    (scanner.eat('}') && code <= char::MAX.into()).then_some(code)
}

/// `\uXXXX`, joined with a second one if the two are a surrogate pair.
fn utf16(scanner: &mut Scanner) -> Option<u32> {
    let unit = hex_digits(scanner, 4)?;
    let next: String = (0..6).map_while(|n| scanner.ahead(n)).collect();
    let low = next
        .strip_prefix(r"\u")
        .and_then(|digits| u16::from_str_radix(digits, 16).ok());
    match low.and_then(|low| char::decode_utf16([unit as u16, low]).next()?.ok()) {
        Some(pair) if pair.len_utf16() == 2 => {
            (0..6).for_each(|_| _ = scanner.take_raw());
            Some(pair.into())
        }
        _ => Some(unit),
    }
}

fn hex_digits(scanner: &mut Scanner, count: usize) -> Option<u32> {
    (0..count).try_fold(0, |code, _| Some(code * 16 + scanner.take()?.to_digit(16)?))
}
