/// Whether the text has a character that `Character.isWhitespace` denies.
pub fn has_text(text: &str) -> bool {
    text.chars().any(|c| match c {
        '\u{1c}'..='\u{1f}' => false,
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => true,
        _ => !c.is_whitespace(),
    })
}

/// Whether `String.length`, which counts UTF-16 units, is at most `max`.
pub fn fits(text: &str, max: usize) -> bool {
    text.len() <= max || text.encode_utf16().nth(max).is_none()
}
