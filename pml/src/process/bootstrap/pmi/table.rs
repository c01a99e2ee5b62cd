//! The file in which `weft run` gives its ranks each other's records, so that a look-up takes one
//! read and no round trip. It has a row for each rank, all of one length and padded with spaces.

use rustix::fs::{MemfdFlags, memfd_create};
use std::{
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
};

/// The longest row that is read.
const MAX_ROW: u64 = super::PmiLine::MAX_LEN as u64;

/// The PMI key of one piece of a rank's record.
pub(super) fn key(rank: u32, piece: usize) -> String {
    format!("weft-{rank}-{piece}")
}

/// The first piece of each rank's record, which mostly is all of it.
pub struct RecordTable {
    file: File,
    row_len: u64,
}

impl RecordTable {
    /// The table of a job of so many `ranks`, from the value of each key in the launcher's store.
    /// Rank 0's row is blank: its record holds the secret, and `/proc` shows open files.
    pub fn write<'a>(ranks: u32, value_of: impl Fn(&str) -> Option<&'a str>) -> io::Result<Self> {
        let row = |rank| value_of(&key(rank, 0)).filter(|_| rank != 0).unwrap_or_default();
        let rows: Vec<_> = (0..ranks).map(row).collect();
        let row_len = rows.iter().map(|row| row.len()).max().unwrap_or(0);
        let text: String = rows.iter().map(|row| format!("{row:row_len$}")).collect();
        // A longer file would raise `SIGXFSZ`.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        if limit.is_some_and(|limit| text.len() as u64 > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut file = File::from(memfd_create("weft-records", MemfdFlags::CLOEXEC)?);
        file.write_all(text.as_bytes())?;
        Ok(Self { file, row_len: row_len as u64 })
    }

    /// The table in a file that the launcher has passed.
    pub(super) fn adopt(file: OwnedFd, ranks: u32) -> Option<Self> {
        let file = File::from(file);
        let row_len = file.metadata().ok()?.len().checked_div(ranks.into())?;
        (row_len <= MAX_ROW).then_some(Self { file, row_len })
    }

    /// The row of `rank`, unless it is blank.
    pub(super) fn get(&self, rank: u32) -> Option<String> {
        let mut row = vec![0; self.row_len as usize];
        self.file.read_exact_at(&mut row, u64::from(rank) * self.row_len).ok()?;
        row.truncate(row.trim_ascii_end().len());
        String::from_utf8(row).ok().filter(|row| !row.is_empty())
    }
}

impl AsFd for RecordTable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_gives_each_published_record_but_the_one_with_the_secret() {
        let store = [("weft-0-0", "1.secret"), ("weft-1-0", "1.a"), ("weft-3-0", "2.longer")];
        let value_of = |key: &str| store.iter().find(|it| it.0 == key).map(|it| it.1);
        let written = RecordTable::write(4, value_of).unwrap();
        let table = RecordTable::adopt(written.file.into(), 4).unwrap();
        let rows: Vec<_> = (0..5).map(|rank| table.get(rank)).collect();
        assert_eq!(rows, [None, Some("1.a".into()), None, Some("2.longer".into()), None]);
    }
}
