//! Sorted digests in a temporary file, 33 bytes each, with 3 bits of memory for each.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use uuid::Uuid;

use super::Known;

const RECORD_BYTES: usize = 33;
const PAGE_RECORDS: usize = 64;

#[derive(Default)]
pub struct IndexWriter {
    file: Option<BufWriter<File>>,
    records: usize,
    first_of_page: Vec<u128>,
}

pub struct Index {
    file: File,
    records: usize,
    first_of_page: Vec<u128>,
    /// A bit for each record, in a word for each page.
    claimed: Vec<u64>,
}

impl IndexWriter {
    /// In order of digest.
    pub fn push(&mut self, digest: u128, known: Known) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(tempfile::tempfile()?)),
        };
        if self.records.is_multiple_of(PAGE_RECORDS) {
            self.first_of_page.push(digest);
        }
        self.records += 1;
        let (Known::Case(id) | Known::InJob(id)) = known;
        file.write_all(&digest.to_be_bytes())?;
        file.write_all(id.as_bytes())?;
        file.write_all(&[u8::from(known == Known::Case(id))])
    }

    /// `None` if it is empty.
    pub fn finish(self) -> io::Result<Option<Index>> {
        let Some(file) = self.file else {
            return Ok(None);
        };
        Ok(Some(Index {
            file: file.into_inner()?,
            records: self.records,
            claimed: vec![0; self.first_of_page.len()],
            first_of_page: self.first_of_page,
        }))
    }
}

impl Index {
    /// Takes the first unclaimed record with this digest, in one read. Equal records are claimed from
    /// the front, so a binary search can pass over the claimed ones as if they were smaller.
    pub fn claim(&mut self, wanted: u128) -> io::Result<Option<Known>> {
        let is_passed = |record: usize, digest: u128| {
            digest < wanted
                || digest == wanted && self.claimed[record / PAGE_RECORDS] & bit(record) != 0
        };
        let (mut page, mut end) = (0, self.first_of_page.len());
        while end - page > 1 {
            let middle = page.midpoint(end);
            match is_passed(middle * PAGE_RECORDS, self.first_of_page[middle]) {
                true => page = middle,
                false => end = middle,
            }
        }

        // It is in that page, or is the first of the next.
        let (first, mut buffer) = (page * PAGE_RECORDS, [[0; RECORD_BYTES]; PAGE_RECORDS + 1]);
        let records = &mut buffer[..(self.records - first).min(PAGE_RECORDS + 1)];
        let offset = (first * RECORD_BYTES) as u64;
        self.file
            .read_exact_at(records.as_flattened_mut(), offset)?;
        let mut records = records.iter().map(decode).zip(first..);
        match records.find(|&((digest, _), record)| !is_passed(record, digest)) {
            Some(((digest, known), record)) if digest == wanted => {
                self.claimed[record / PAGE_RECORDS] |= bit(record);
                Ok(Some(known))
            }
            _ => Ok(None),
        }
    }

    pub fn unclaim_all(&mut self) {
        self.claimed.fill(0);
    }
}

fn bit(record: usize) -> u64 {
    1 << (record % PAGE_RECORDS)
}

fn decode(record: &[u8; RECORD_BYTES]) -> (u128, Known) {
    let ([digest, id], [is_case]) = record.as_chunks() else {
        unreachable!("a record is two IDs and a flag")
    };
    let known = if *is_case == 1 {
        Known::Case
    } else {
        Known::InJob
    };
    (u128::from_be_bytes(*digest), known(Uuid::from_bytes(*id)))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_record_is_claimed_once_and_in_order_however_often_its_digest_repeats() {
        let mut random = StdRng::seed_from_u64(1);
        for (records, digests) in [(1, 3), (64, 100), (65, 2), (1_000, 4), (1_000, 700)] {
            let mut digest = || random.random_range(0..digests);
            let mut left = Vec::from_iter((0..records).map(|id| (digest(), Uuid::from_u128(id))));
            left.sort_unstable();
            let mut writer = IndexWriter::default();
            for &(digest, id) in &left {
                writer.push(digest, Known::Case(id)).unwrap();
            }
            let mut index = writer.finish().unwrap().unwrap();
            for wanted in (0..3 * records).map(|_| digest()) {
                let expected = left.iter().position(|&(digest, _)| digest == wanted);
                let expected = expected.map(|place| Known::Case(left.remove(place).1));
                assert_eq!(index.claim(wanted).unwrap(), expected);
            }
        }
    }
}
