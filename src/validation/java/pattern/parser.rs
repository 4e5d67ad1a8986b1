//! Java's grammar: alternatives, sequences, groups and quantifiers.

use super::PatternError::{self, Invalid, Unsupported};
use super::class::class;
use super::escape::{Escape, escape};
use super::scanner::Scanner;
use super::sets::{Case, CharSet};
use super::tree::{Group, Node};
use super::{anchors, repetition};

const MAX_DEPTH: usize = 40;

type Parsed<T = Node> = Result<T, PatternError>;

pub fn parse(expression: &str) -> Parsed {
    let mut parser = Parser {
        scanner: Scanner::new(expression),
        captures: Vec::new(),
    };
    let tree = parser.choice(0)?;
    match parser.scanner.peek() {
        None => Ok(tree),
        Some(_) => Err(Invalid("an unmatched closing parenthesis")),
    }
}

/// Bounds the recursion of everything that walks an expression.
pub fn deeper(depth: usize) -> Parsed<usize> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(Unsupported("nested too deeply"))
    }
}

struct Parser {
    scanner: Scanner,
    captures: Vec<Capture>,
}

struct Capture {
    name: Option<String>,
    /// Whether both engines agree on what the group holds from here on.
    dependable: bool,
}

impl Parser {
    fn choice(&mut self, depth: usize) -> Parsed {
        let mut branches = vec![self.sequence(depth)?];
        while self.scanner.eat('|') {
            branches.push(self.sequence(depth)?);
        }
        Ok(if branches.len() == 1 {
            branches.remove(0)
        } else {
            Node::Choice(branches)
        })
    }

    fn sequence(&mut self, depth: usize) -> Parsed {
        let mut nodes = Vec::new();
        while self.scanner.peek().is_some_and(|c| c != '|' && c != ')') {
            let first_capture = self.captures.len();
            if let Some(atom) = self.atom(depth)? {
                nodes.push(self.quantified(atom, first_capture)?);
            }
        }
        Ok(Node::Sequence(nodes))
    }

    /// `None` is a group that only sets flags.
    fn atom(&mut self, depth: usize) -> Parsed<Option<Node>> {
        let flags = self.scanner.flags;
        // Java lets a count repeat nothing, so the `{3}` of `a{2}{3}` has no effect.
        let Some(c) = self.scanner.take_if(|c| c != '{') else {
            return Ok(Some(Node::EMPTY));
        };
        Ok(Some(match c {
            '(' => return self.group(deeper(depth)?),
            '[' => Node::Char(class(&mut self.scanner, depth)?),
            '\\' => self.escape()?,
            '.' if flags.dot_all => Node::Char(CharSet::all()),
            '.' => Node::Char(!anchors::line_breaks(flags.unix_lines)),
            '^' if flags.multiline => anchors::start_of_line(flags.unix_lines),
            '^' => Node::Start,
            '$' if flags.multiline => anchors::end_of_line(flags.unix_lines),
            '$' => Node::EndOfLastLine {
                unix_lines: flags.unix_lines,
            },
            '*' | '+' | '?' => return Err(Invalid("a quantifier with nothing to repeat")),
            _ => self.literal(c.into())?,
        }))
    }

    fn literal(&self, code: u32) -> Parsed {
        match self.scanner.flags.case() {
            // Whether it matches its capital depends on the literals beside it.
            Case::IgnoreUnicode if code == u32::from('ß') => {
                Err(Unsupported("ß under (?iu); write [ßẞ]"))
            }
            case => Ok(Node::Char(CharSet::literal(code, case))),
        }
    }

    fn escape(&mut self) -> Parsed {
        let flags = self.scanner.flags;
        let Some(letter) = self
            .scanner
            .ahead(0)
            .filter(|&c| "AGzZbBRk123456789".contains(c))
        else {
            return match escape(&mut self.scanner)? {
                Escape::Literal(code) => self.literal(code),
                Escape::Set(set) => Ok(Node::Char(set)),
            };
        };
        self.scanner.take_raw();
        Ok(match letter {
            'A' | 'G' => Node::Start,
            'z' => Node::End,
            'Z' => Node::EndOfLastLine {
                unix_lines: flags.unix_lines,
            },
            'b' | 'B' => anchors::word_boundary(letter == 'b', flags.unicode_classes),
            'R' => Node::LineBreak,
            'k' => {
                let name = if self.scanner.eat('<') {
                    Some(self.name()?)
                } else {
                    None
                };
                let index = name.and_then(|name| self.capture_named(&name));
                self.backreference(
                    index.ok_or(Invalid("a reference to an unknown group name"))? + 1,
                )?
            }
            digit => {
                // Further digits count only while they name a group that exists.
                let mut group = digit as usize - '0' as usize;
                while let Some(next) = self.scanner.peek().and_then(|c| c.to_digit(10))
                    && group * 10 + next as usize <= self.captures.len()
                {
                    self.scanner.take();
                    group = group * 10 + next as usize;
                }
                self.backreference(group)?
            }
        })
    }

    fn backreference(&self, group: usize) -> Parsed {
        if !self
            .captures
            .get(group - 1)
            .is_some_and(|capture| capture.dependable)
        {
            return Err(Unsupported(
                "a backreference to a later, repeated, atomic or lookaround group",
            ));
        }
        match self.scanner.flags.case() {
            Case::IgnoreUnicode => Err(Unsupported("a backreference under (?iu)")),
            case => Ok(Node::Backreference {
                group,
                ignore_case: case == Case::IgnoreAscii,
            }),
        }
    }

    fn group(&mut self, depth: usize) -> Parsed<Option<Node>> {
        let (outer_flags, index) = (self.scanner.flags, self.captures.len());
        let mut name = None;
        let kind = if !self.scanner.eat('?') {
            Some(Group::Capture)
        } else if let Some(kind) = self.special_group(&mut name)? {
            Some(kind)
        } else if self.inline_flags()? == ')' {
            return Ok(None);
        } else {
            None
        };
        if kind == Some(Group::Capture) {
            self.captures.push(Capture {
                name,
                dependable: false,
            });
        }

        let body = self.choice(depth)?;
        if !self.scanner.eat(')') {
            return Err(Invalid("an unclosed group"));
        }
        self.scanner.flags = outer_flags;
        match kind {
            None => return Ok(Some(body)),
            Some(Group::Capture) => self.captures[index].dependable = true,
            Some(Group::Behind | Group::NotBehind) if !repetition::has_obvious_maximum(&body) => {
                return Err(Unsupported(
                    "a lookbehind without an obvious maximum length",
                ));
            }
            Some(_) => self.distrust_captures(index),
        }
        Ok(kind.map(|kind| kind.around(body)))
    }

    /// Java does not always undo what a lookaround, an atomic group or a loop captured when it
    /// backtracks past them.
    fn distrust_captures(&mut self, from: usize) {
        self.captures[from..]
            .iter_mut()
            .for_each(|capture| capture.dependable = false);
    }

    /// Reads what follows `(?`, unless that is flags.
    fn special_group(&mut self, name: &mut Option<String>) -> Parsed<Option<Group>> {
        let Some(mark) = self.scanner.ahead(0).filter(|&c| "=!><".contains(c)) else {
            return Ok(None);
        };
        self.scanner.take_raw();
        Ok(Some(match mark {
            '=' => Group::Ahead,
            '!' => Group::NotAhead,
            '>' => Group::Atomic,
            _ if self.scanner.eat('=') => Group::Behind,
            _ if self.scanner.eat('!') => Group::NotBehind,
            _ => {
                let given = name.insert(self.name()?);
                if self.capture_named(given).is_some() {
                    return Err(Invalid("a group name that is used twice"));
                }
                Group::Capture
            }
        }))
    }

    /// Applies flags such as `i-s`, and returns the `)` or `:` that ends them.
    fn inline_flags(&mut self) -> Parsed<char> {
        let mut on = true;
        loop {
            match self.scanner.take() {
                Some(end @ (')' | ':')) => return Ok(end),
                Some('-') if on => on = false,
                letter => letter
                    .and_then(|letter| self.scanner.flags.set(letter, on))
                    .ok_or(Invalid("an unknown inline flag"))?,
            }
        }
    }

    fn name(&mut self) -> Parsed<String> {
        let name = self.scanner.take_while(|c| c.is_ascii_alphanumeric());
        let legal = name.starts_with(|c: char| c.is_ascii_alphabetic()) && self.scanner.eat('>');
        legal
            .then_some(name)
            .ok_or(Invalid("an illegal group name"))
    }

    fn capture_named(&self, name: &str) -> Option<usize> {
        self.captures
            .iter()
            .position(|capture| capture.name.as_deref() == Some(name))
    }

    fn quantified(&mut self, atom: Node, first_capture: usize) -> Parsed {
        let (min, max) = match self.scanner.take_if(|c| "?*+{".contains(c)) {
            None => return Ok(atom),
            Some('?') => (0, Some(1)),
            Some('*') => (0, None),
            Some('+') => (1, None),
            Some(_) => self.count().ok_or(Invalid("an illegal repetition"))?,
        };
        let mode = self.scanner.take_if(|c| c == '?' || c == '+');
        if mode == Some('+') || max != Some(1) {
            self.distrust_captures(first_capture);
        }
        repetition::repeat(atom, min, max, mode)
    }

    fn count(&mut self) -> Option<(u32, Option<u32>)> {
        self.scanner.ahead(0).filter(char::is_ascii_digit)?;
        let min = self.number()?;
        let max = match self.scanner.eat(',') {
            false => Some(min),
            true if self.scanner.peek() == Some('}') => None,
            true => Some(self.number().filter(|&max| max >= min)?),
        };
        self.scanner.eat('}').then_some((min, max))
    }

    fn number(&mut self) -> Option<u32> {
        self.scanner
            .take_while(|c| c.is_ascii_digit())
            .parse::<i32>()
            .ok()
            .map(i32::unsigned_abs)
    }
}
