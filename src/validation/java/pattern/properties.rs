//! The sets that `\d`, `\w`, `\p{…}` and their kin stand for in Java.

use super::scanner::Flags;
use super::sets::{ASSIGNED, CharSet};

const CATEGORIES: &str = "L Lu Ll Lt Lm Lo LC M Mn Me Mc N Nd Nl No Z Zs Zl Zp Cc Cf Co \
                          P Pd Ps Pe Pc Po Pi Pf S Sm Sc Sk So";
const ANY_CASE: &str = r"[\p{Lowercase}\p{Uppercase}\p{Lt}]";
const GRAPH: &str = r"[^\pZ\p{Cc}]";

const BLOCKS: [(&str, u32, u32); 12] = [
    ("Basic Latin", 0x0, 0x7f),
    ("Latin-1 Supplement", 0x80, 0xff),
    ("Latin Extended-A", 0x100, 0x17f),
    ("Latin Extended-B", 0x180, 0x24f),
    ("Combining Diacritical Marks", 0x300, 0x36f),
    ("Greek", 0x370, 0x3ff),
    ("Cyrillic", 0x400, 0x4ff),
    ("Hebrew", 0x590, 0x5ff),
    ("Arabic", 0x600, 0x6ff),
    ("Latin Extended Additional", 0x1e00, 0x1eff),
    ("General Punctuation", 0x2000, 0x206f),
    ("Currency Symbols", 0x20a0, 0x20cf),
];

/// A class in Rust's syntax, less the characters that are newer than Java 17.
pub fn unicode(class: &str) -> CharSet {
    CharSet::of(class) & ASSIGNED.clone()
}

pub fn word(unicode_classes: bool) -> CharSet {
    if unicode_classes {
        unicode(r"\w")
    } else {
        CharSet::of("[[:word:]]")
    }
}

/// `\d`, `\w`, `\s`, `\h` and `\v`; a capital letter negates.
pub fn shorthand(letter: char, flags: Flags) -> Option<CharSet> {
    let set = match (letter.to_ascii_lowercase(), flags.unicode_classes) {
        ('d', false) => CharSet::of("[0-9]"),
        ('d', true) => unicode(r"\d"),
        ('s', false) => CharSet::of("[[:space:]]"),
        ('s', true) => unicode(r"\s"),
        ('w', unicode_classes) => word(unicode_classes),
        ('h', _) => CharSet::of(r"[\t\p{Zs}\u180e]"),
        ('v', _) => CharSet::of(r"[\n-\r\x85\u2028\u2029]"),
        _ => return None,
    };
    Some(if letter.is_ascii_uppercase() {
        !set
    } else {
        set
    })
}

/// `\p{name}`
pub fn property(name: &str, flags: Flags) -> Option<CharSet> {
    let any_case = flags.ignore_case;
    if let Some((key, value)) = name.split_once('=') {
        return match key.to_ascii_lowercase().as_str() {
            "sc" | "script" => script(value),
            "blk" | "block" => block(value),
            "gc" | "general_category" => category(value, any_case),
            _ => None,
        };
    }
    if let Some(name) = name.strip_prefix("In") {
        return block(name);
    }
    if let Some(name) = name.strip_prefix("Is") {
        return binary(name, any_case)
            .or_else(|| category(name, any_case))
            .or_else(|| script(name));
    }
    let posix = flags.unicode_classes.then(|| unicode_posix(name, any_case));
    posix.flatten().or_else(|| category(name, any_case))
}

fn category(name: &str, any_case: bool) -> Option<CharSet> {
    Some(match name {
        "Lu" | "Ll" | "Lt" if any_case => unicode(r"\p{LC}"),
        "Lower" | "Upper" if any_case => CharSet::of("[[:alpha:]]"),
        "Cn" => !ASSIGNED.clone(),
        "C" => !unicode(r"\PC"),
        "LD" | "javaLetterOrDigit" => unicode(r"[\pL\p{Nd}]"),
        "L1" => CharSet::range(0, 0xff),
        "all" => CharSet::all(),
        "ASCII" | "Alnum" | "Alpha" | "Blank" | "Cntrl" | "Digit" | "Graph" | "Lower" | "Print"
        | "Punct" | "Space" | "Upper" | "XDigit" => {
            CharSet::of(&format!("[[:{}:]]", name.to_ascii_lowercase()))
        }
        "javaLowerCase" | "javaUpperCase" | "javaTitleCase" | "javaAlphabetic"
        | "javaIdeographic" | "javaLetter" | "javaDigit" => {
            binary(&name["java".len()..], any_case)?
        }
        "javaSpaceChar" => unicode(r"\pZ"),
        "javaISOControl" => unicode(r"\p{Cc}"),
        "javaWhitespace" => unicode(r"[\s\x1c-\x1f--[\x85\xa0\u2007\u202f]]"),
        _ if CATEGORIES.split(' ').any(|known| known == name) => {
            unicode(&format!(r"\p{{gc={name}}}"))
        }
        _ => return None,
    })
}

fn binary(name: &str, any_case: bool) -> Option<CharSet> {
    Some(unicode(match name.to_ascii_uppercase().as_str() {
        "LOWERCASE" | "UPPERCASE" | "TITLECASE" if any_case => ANY_CASE,
        "LOWERCASE" => r"\p{Lowercase}",
        "UPPERCASE" => r"\p{Uppercase}",
        "TITLECASE" => r"\p{Lt}",
        "ALPHABETIC" => r"\p{Alphabetic}",
        "IDEOGRAPHIC" => r"\p{Ideographic}",
        "ASSIGNED" => r"\p{Any}",
        "LETTER" => r"\pL",
        "CONTROL" => r"\p{Cc}",
        "PUNCTUATION" => r"\pP",
        "WORD" => r"\w",
        "WHITESPACE" | "WHITE_SPACE" => r"\s",
        "HEXDIGIT" | "HEX_DIGIT" => r"[\d\p{Hex_Digit}]",
        _ => return unicode_posix(name, any_case),
    }))
}

fn unicode_posix(name: &str, any_case: bool) -> Option<CharSet> {
    Some(unicode(match name.to_ascii_uppercase().as_str() {
        "LOWER" | "UPPER" if any_case => ANY_CASE,
        "LOWER" => r"\p{Lowercase}",
        "UPPER" => r"\p{Uppercase}",
        "ALPHA" => r"\p{Alphabetic}",
        "ALNUM" => r"[\p{Alphabetic}\d]",
        "DIGIT" => r"\d",
        "XDIGIT" => r"[\d\p{Hex_Digit}]",
        "SPACE" => r"\s",
        "BLANK" => r"[\t\p{Zs}]",
        "PUNCT" => r"\pP",
        "CNTRL" => r"\p{Cc}",
        "GRAPH" => GRAPH,
        "PRINT" => r"[^\p{Zl}\p{Zp}\p{Cc}]",
        _ => return None,
    }))
}

fn script(name: &str) -> Option<CharSet> {
    let plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    let set = CharSet::parse(&format!(r"\p{{sc={name}}}")).filter(|_| plain)? & ASSIGNED.clone();
    let known_to_java = set.edges().next().is_some();
    known_to_java.then_some(set)
}

fn block(name: &str) -> Option<CharSet> {
    let spellings = |block: &str| {
        [
            block.to_owned(),
            block.replace(' ', ""),
            block.replace([' ', '-'], "_"),
        ]
    };
    let named = |block: &str| {
        spellings(block)
            .iter()
            .any(|spelling| spelling.eq_ignore_ascii_case(name))
    };
    BLOCKS
        .iter()
        .find(|block| named(block.0))
        .map(|&(_, first, last)| CharSet::range(first, last))
}
