//! Finds repeated keys in a file of any size, by sorting their digests.

use std::io::{self, Write};

use crate::sorter::{RUN_RECORDS, Record, Sorter, take};

pub struct Keys(Sorter<Key>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    digest: u128,
    line: u64,
}

#[derive(Debug, PartialEq)]
pub struct Repeats {
    pub count: u64,
    /// The first line that repeats a key, and the line that had it before.
    pub first: (u64, u64),
}

impl Default for Keys {
    fn default() -> Self {
        Self(Sorter::new(RUN_RECORDS))
    }
}

impl Keys {
    pub fn add(&mut self, digest: u128, line: u64) -> io::Result<()> {
        self.0.push(Key { digest, line })
    }

    pub fn repeats(self) -> io::Result<Option<Repeats>> {
        let (mut keys, mut before) = (self.0.finish(RUN_RECORDS)?, None);
        let (mut count, mut first) = (0, (u64::MAX, 0));
        while let Some(key) = keys.pop()? {
            if let Some(earlier) = before.replace(key)
                && earlier.digest == key.digest
            {
                (count, first) = (count + 1, first.min((key.line, earlier.line)));
            }
        }
        Ok((count > 0).then_some(Repeats { count, first }))
    }
}

impl Record for Key {
    const BYTES: usize = 24;

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.digest.to_be_bytes())?;
        out.write_all(&self.line.to_be_bytes())
    }

    fn read(mut bytes: &[u8]) -> Self {
        Self {
            digest: u128::from_be_bytes(take(&mut bytes)),
            line: u64::from_be_bytes(take(&mut bytes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_found_among_keys_that_went_to_disk() {
        let mut keys = Keys::default();
        let distinct = (1..=200_000).map(|line| (u128::from(line), line));
        for (digest, line) in [(7, 300_002), (9, 300_001), (7, 300_003)]
            .into_iter()
            .chain(distinct)
        {
            keys.add(digest, line).unwrap();
        }
        let expected = Repeats {
            count: 3,
            first: (300_001, 9),
        };
        assert_eq!(keys.repeats().unwrap(), Some(expected));
    }
}
