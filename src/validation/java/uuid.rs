//! `UUID.fromString`, which reads five hexadecimal numbers and masks each to its width.

use uuid::Uuid;

const GROUP_BITS: [u32; 5] = [32, 16, 16, 16, 48];

/// The zero of each set of decimal digits outside ASCII that `Character.digit` knows.
const ZEROS: [u32; 36] = [
    0x0660, 0x06f0, 0x07c0, 0x0966, 0x09e6, 0x0a66, 0x0ae6, 0x0b66, 0x0be6, 0x0c66, 0x0ce6, 0x0d66,
    0x0de6, 0x0e50, 0x0ed0, 0x0f20, 0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80, 0x1a90,
    0x1b50, 0x1bb0, 0x1c40, 0x1c50, 0xa620, 0xa8d0, 0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0, 0xff10,
];
const FULL_WIDTH_AS: [u32; 2] = [0xff21, 0xff41];

pub fn parse_uuid(text: &str) -> Option<Uuid> {
    if text.len() == 36
        && let Ok(canonical) = Uuid::try_parse(text)
    {
        return Some(canonical);
    }
    if !super::fits(text, 36) {
        return None;
    }
    let (mut groups, mut bits) = (text.split('-'), 0u128);
    for width in GROUP_BITS {
        bits = bits << width | parse_long(groups.next()?)? as u128 & ((1 << width) - 1);
    }
    groups.next().is_none().then(|| Uuid::from_u128(bits))
}

/// Every character outside ASCII that Java reads as a hexadecimal digit, with its value.
fn exotic_hex_digits() -> impl Iterator<Item = (char, u32)> {
    let digits = ZEROS
        .into_iter()
        .flat_map(|zero| (0..10).map(move |n| (zero + n, n)));
    let letters = FULL_WIDTH_AS
        .into_iter()
        .flat_map(|a| (0..6).map(move |n| (a + n, 10 + n)));
    digits
        .chain(letters)
        .filter_map(|(code, value)| Some((char::from_u32(code)?, value)))
}

fn parse_long(group: &str) -> Option<i64> {
    let digits =
        Some(group.strip_prefix('+').unwrap_or(group)).filter(|digits| !digits.is_empty())?;
    digits.chars().try_fold(0i64, |number, c| {
        let digit = c
            .to_digit(16)
            .or_else(|| Some(exotic_hex_digits().find(|digit| digit.0 == c)?.1))?;
        number.checked_mul(16)?.checked_add(digit.into())
    })
}
