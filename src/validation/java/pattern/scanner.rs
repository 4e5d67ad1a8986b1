//! Walks an expression's characters, under the flags that are in force.

use super::sets::Case;

#[derive(Debug, Clone, Copy, Default)]
pub struct Flags {
    pub ignore_case: bool,
    pub unix_lines: bool,
    pub multiline: bool,
    pub dot_all: bool,
    pub unicode_case: bool,
    pub unicode_classes: bool,
    pub comments: bool,
}

impl Flags {
    /// Sets or clears the flag of that letter, if there is one.
    pub fn set(&mut self, letter: char, on: bool) -> Option<()> {
        match letter {
            'i' => self.ignore_case = on,
            'd' => self.unix_lines = on,
            'm' => self.multiline = on,
            's' => self.dot_all = on,
            'u' => self.unicode_case = on,
            'U' => (self.unicode_classes, self.unicode_case) = (on, on),
            'x' => self.comments = on,
            _ => return None,
        }
        Some(())
    }

    pub fn case(self) -> Case {
        match (self.ignore_case, self.unicode_case) {
            (false, _) => Case::Exact,
            (true, false) => Case::IgnoreAscii,
            (true, true) => Case::IgnoreUnicode,
        }
    }
}

pub struct Scanner {
    /// The characters still to read, last first.
    rest: Vec<char>,
    pub flags: Flags,
}

impl Scanner {
    pub fn new(expression: &str) -> Self {
        Self {
            rest: unquote(expression).chars().rev().collect(),
            flags: Flags::default(),
        }
    }

    /// The next character that counts: with `(?x)`, spaces and comments do not.
    pub fn peek(&mut self) -> Option<char> {
        let ends_line =
            |c: char, unix: bool| c == '\n' || !unix && "\r\u{85}\u{2028}\u{2029}".contains(c);
        while self.flags.comments {
            match self.rest.last() {
                Some(' ' | '\t'..='\r') => drop(self.rest.pop()),
                Some('#') => {
                    while self
                        .rest
                        .pop_if(|c| !ends_line(*c, self.flags.unix_lines))
                        .is_some()
                    {}
                }
                _ => break,
            }
        }
        self.rest.last().copied()
    }

    pub fn take(&mut self) -> Option<char> {
        self.peek();
        self.take_raw()
    }

    pub fn take_raw(&mut self) -> Option<char> {
        self.rest.pop()
    }

    pub fn take_if(&mut self, test: impl Fn(char) -> bool) -> Option<char> {
        self.peek()
            .filter(|&c| test(c))
            .and_then(|_| self.take_raw())
    }

    pub fn eat(&mut self, wanted: char) -> bool {
        self.take_if(|c| c == wanted).is_some()
    }

    pub fn take_while(&mut self, test: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.take_if(&test)).collect()
    }

    /// The character so many places ahead, space or not.
    pub fn ahead(&self, places: usize) -> Option<char> {
        self.rest.iter().rev().nth(places).copied()
    }
}

/// Rewrites each `\Q…\E` as escapes, which Java too does before it parses.
fn unquote(expression: &str) -> String {
    let (mut plain, mut chars) = (String::new(), expression.chars());
    while let Some(c) = chars.next() {
        if let ('\\', Some(rest)) = (c, chars.as_str().strip_prefix('Q')) {
            let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
            plain.extend(quoted.chars().map(|c| format!(r"\x{{{:x}}}", u32::from(c))));
            chars = after.chars();
        } else {
            plain.push(c);
            plain.extend((c == '\\').then(|| chars.next()).flatten());
        }
    }
    plain
}
