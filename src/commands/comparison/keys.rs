//! Finds repeated keys in a file of any size: their digests are dealt into piles that each fit in
//! memory.

use std::io::{self, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

const PILES: usize = 128;
const PILE_BYTES_IN_MEMORY: usize = 32 << 10;

#[derive(Default)]
pub struct Keys(Vec<BufWriter<SpooledTempFile>>);

#[derive(Debug, PartialEq)]
pub struct Repeats {
    pub count: u64,
    /// The first line that repeats a key, and the line that had it before.
    pub first: (u64, u64),
}

impl Keys {
    pub fn add(&mut self, digest: u128, line: u64) -> io::Result<()> {
        let new_pile = || BufWriter::new(SpooledTempFile::new(PILE_BYTES_IN_MEMORY));
        self.0.resize_with(PILES, new_pile);
        let pile = &mut self.0[digest as usize % PILES];
        pile.write_all(&digest.to_be_bytes())?;
        pile.write_all(&line.to_be_bytes())
    }

    pub fn repeats(self) -> io::Result<Option<Repeats>> {
        let (mut count, mut first) = (0, (u64::MAX, 0));
        for pile in self.0 {
            let (mut file, mut bytes) = (pile.into_inner()?, Vec::new());
            file.rewind()?;
            file.read_to_end(&mut bytes)?;
            let (records, _) = bytes.as_chunks_mut::<24>();
            records.sort_unstable();
            for pair in records
                .windows(2)
                .filter(|pair| pair[0][..16] == pair[1][..16])
            {
                let line =
                    |of: usize| u64::from_be_bytes(std::array::from_fn(|n| pair[of][16 + n]));
                (count, first) = (count + 1, first.min((line(1), line(0))));
            }
        }
        Ok((count > 0).then_some(Repeats { count, first }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_found_in_piles_that_went_to_disk() {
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
