//! Java's line and word anchors, built from lookarounds.

use super::properties;
use super::sets::CharSet;
use super::tree::Group::{Ahead, Behind, NotAhead, NotBehind};
use super::tree::Node::{self, Char, Choice, End, Sequence, Start};

pub fn line_breaks(unix_lines: bool) -> CharSet {
    CharSet::of(if unix_lines {
        r"\n"
    } else {
        r"[\n\r\x85\u2028\u2029]"
    })
}

/// `\R`
pub fn any_line_break() -> Node {
    Choice(vec![crlf(), Char(CharSet::of(r"[\n-\r\x85\u2028\u2029]"))])
}

/// `^` with `(?m)`, which never matches at the end of the value.
pub fn start_of_line(unix_lines: bool) -> Node {
    let after_break = Choice(vec![Start, Behind.around(Char(line_breaks(unix_lines)))]);
    Sequence(vec![
        after_break,
        NotAhead.around(End),
        not_inside_crlf(unix_lines),
    ])
}

/// `$` with `(?m)`.
pub fn end_of_line(unix_lines: bool) -> Node {
    let before_break = Ahead.around(Choice(vec![End, Char(line_breaks(unix_lines))]));
    Sequence(vec![before_break, not_inside_crlf(unix_lines)])
}

/// `$` and `\Z`
pub fn end_of_last_line(unix_lines: bool) -> Node {
    let mut endings = vec![Char(line_breaks(unix_lines)), Node::EMPTY];
    endings.extend((!unix_lines).then(crlf));
    Sequence(vec![
        Ahead.around(Sequence(vec![Choice(endings), End])),
        not_inside_crlf(unix_lines),
    ])
}

/// `\b`, or `\B` if not `wanted`. A combining mark belongs to the letter or digit before it.
pub fn word_boundary(wanted: bool, unicode_classes: bool) -> Node {
    let base = properties::unicode(r"[\pL\p{Nd}]");
    let word = Char(if unicode_classes {
        properties::word(true)
    } else {
        base.clone() | CharSet::of("_")
    });
    let mark = Char(properties::unicode(r"\p{Mn}"));
    let after_base = |marks| {
        Behind.around(Sequence(vec![
            Char(base.clone()),
            mark.clone().repeat(marks, None),
        ]))
    };

    let left = Choice(vec![Behind.around(word.clone()), after_base(1)]);
    let right = Choice(vec![
        Ahead.around(word),
        Sequence(vec![Ahead.around(mark.clone()), after_base(0)]),
    ]);
    let side =
        |is_word: bool, test: &Node| if is_word { Ahead } else { NotAhead }.around(test.clone());
    let after = |word: bool| Sequence(vec![side(word, &left), side(word != wanted, &right)]);
    let body = Box::new(Choice(vec![after(true), after(false)]));
    Node::WordBoundary { wanted, body }
}

fn crlf() -> Node {
    Sequence(vec![Char(CharSet::of(r"\r")), Char(CharSet::of(r"\n"))])
}

fn not_inside_crlf(unix_lines: bool) -> Node {
    if unix_lines {
        return Node::EMPTY;
    }
    let after_cr = Char(CharSet::of(r"\r"));
    let before_lf = Char(CharSet::of(r"\n"));
    Choice(vec![
        NotBehind.around(after_cr.clone()),
        Sequence(vec![Behind.around(after_cr), NotAhead.around(before_lf)]),
    ])
}
