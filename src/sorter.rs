//! Sorts more records than memory should hold: in runs that go to a temporary file, and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Something that is stored in a fixed number of bytes.
pub trait Record: Ord + Copy {
    const BYTES: usize;

    fn write(&self, out: &mut impl Write) -> io::Result<()>;

    fn read(bytes: &[u8]) -> Self;
}

/// The next field of a record.
pub fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (first, rest) = bytes.split_first_chunk().expect("a whole record");
    *bytes = rest;
    *first
}

/// A few MB of records, which sort within the processor's cache.
pub const RUN_RECORDS: usize = 1 << 16;
/// How many records a merge reads from a run at once.
const READ_RECORDS: usize = 256;

pub struct Sorter<R> {
    run_records: usize,
    latest: Vec<R>,
    file: Option<BufWriter<File>>,
    /// Where each run is in the file, in records.
    runs: Vec<Range<usize>>,
}

impl<R: Record> Sorter<R> {
    /// A run of so many records is sorted in memory. Merging holds a few more for each run.
    pub fn new(run_records: usize) -> Self {
        Self {
            run_records,
            latest: Vec::new(),
            file: None,
            runs: Vec::new(),
        }
    }

    pub fn push(&mut self, record: R) -> io::Result<()> {
        self.latest.push(record);
        match self.latest.len() < self.run_records {
            true => Ok(()),
            false => self.write_run(),
        }
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.latest.sort_unstable();
        self.append_run().map_err(|error| {
            let folder = std::env::temp_dir();
            io::Error::other(format!("cannot sort in {}: {error}", folder.display()))
        })
    }

    fn append_run(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::with_capacity(64 << 10, tempfile::tempfile()?)),
        };
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + self.latest.len());
        self.latest.drain(..).try_for_each(|it| it.write(file))?;
        file.flush()
    }

    /// The last run stays in memory if it has at most `keep` records.
    pub fn finish(mut self, keep: usize) -> io::Result<Sorted<R>> {
        if self.latest.len() > keep {
            self.write_run()?;
        }
        self.latest.sort_unstable_by(|a, b| b.cmp(a));
        self.latest.shrink_to_fit();
        let run = |unread, read| Run { unread, read };
        let on_disk = self.runs.into_iter().map(|unread| run(unread, Vec::new()));
        let mut sorted = Sorted {
            file: self.file.map(BufWriter::into_inner).transpose()?,
            runs: on_disk.chain([run(0..0, self.latest)]).collect(),
            heads: BinaryHeap::new(),
        };
        for (index, run) in sorted.runs.iter_mut().enumerate() {
            let head = run.next(sorted.file.as_ref())?;
            sorted.heads.extend(head.map(|it| Reverse((it, index))));
        }
        Ok(sorted)
    }
}

pub struct Sorted<R> {
    file: Option<File>,
    runs: Vec<Run<R>>,
    /// The least record of each run.
    heads: BinaryHeap<Reverse<(R, usize)>>,
}

impl<R: Record> Sorted<R> {
    pub fn pop(&mut self) -> io::Result<Option<R>> {
        let Some(mut head) = self.heads.peek_mut() else {
            return Ok(None);
        };
        let Reverse((least, run)) = *head;
        match self.runs[run].next(self.file.as_ref())? {
            Some(next) => *head = Reverse((next, run)),
            None => _ = PeekMut::pop(head),
        }
        Ok(Some(least))
    }
}

struct Run<R> {
    unread: Range<usize>,
    /// The next one is last.
    read: Vec<R>,
}

impl<R: Record> Run<R> {
    fn next(&mut self, file: Option<&File>) -> io::Result<Option<R>> {
        if let (Some(file), []) = (file, &self.read[..]) {
            let records = self.unread.len().min(READ_RECORDS);
            let mut bytes = vec![0; records * R::BYTES];
            file.read_exact_at(&mut bytes, (self.unread.start * R::BYTES) as u64)?;
            self.unread.start += records;
            (self.read).extend(bytes.chunks_exact(R::BYTES).rev().map(R::read));
        }
        Ok(self.read.pop())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    impl Record for u16 {
        const BYTES: usize = 2;

        fn write(&self, out: &mut impl Write) -> io::Result<()> {
            out.write_all(&self.to_be_bytes())
        }

        fn read(bytes: &[u8]) -> Self {
            Self::from_be_bytes([bytes[0], bytes[1]])
        }
    }

    #[test]
    fn records_come_back_in_order_however_they_fall_into_runs() {
        let mut random = StdRng::seed_from_u64(16);
        for run_records in [1, 7, 256, 257, 1_000] {
            for count in [0, 1, 255, 256, 257, 1_000, 1_001, 3_300] {
                let mut records =
                    Vec::from_iter((0..count).map(|_| random.random_range(0..900u16)));
                let mut sorter = Sorter::new(run_records);
                records.iter().for_each(|&it| sorter.push(it).unwrap());
                let mut sorted = sorter.finish(300).unwrap();
                let merged = Vec::from_iter(std::iter::from_fn(|| sorted.pop().unwrap()));
                records.sort_unstable();
                assert_eq!(merged, records, "{count} in runs of {run_records}");
            }
        }
    }
}
