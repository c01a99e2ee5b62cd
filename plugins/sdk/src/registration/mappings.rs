//! The mappings that buffers lie in.
//!
//! A mapping is watched as a whole. Watching a part would split it, and the program's `mremap` of
//! the whole would then fail.

use super::monitor::Changes;
use std::{
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
};

/// Reading the kernel's list is slow, so its answers serve this many look-ups.
const LOOK_UPS: u32 = 256;

#[derive(Clone)]
struct Mapping {
    range: Range<usize>,
    /// Pages of a file, or shared ones, can be replaced with no event for this process.
    can_be_watched: bool,
}

#[derive(Default)]
pub(super) struct Mappings {
    known: Vec<Mapping>,
    look_ups: u32,
}

impl Mappings {
    /// Has every change to `memory` reported from now on, if that is possible.
    pub(super) fn watch(&mut self, changes: &Changes, memory: &Range<usize>) -> bool {
        self.look_ups = (self.look_ups + 1) % LOOK_UPS;
        if self.look_ups == 0 {
            self.known.clear();
        }
        let mut address = memory.start;
        while address < memory.end {
            match self.holding(address) {
                // Asking again is quick, and covers whatever has been mapped there meanwhile.
                Some(Mapping { range, can_be_watched: true }) if changes.watch(&range) => {
                    address = range.end
                }
                _ => return false,
            }
        }
        true
    }

    pub(super) fn forget(&mut self, changed: &Range<usize>) {
        self.known.retain(|it| it.range.end <= changed.start || changed.end <= it.range.start);
    }

    fn holding(&mut self, address: usize) -> Option<Mapping> {
        if let Some(known) = self.known.iter().find(|it| it.range.contains(&address)) {
            return Some(known.clone());
        }
        let lines =
            BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n').map_while(Result::ok);
        let mut all = lines.filter_map(|line| parse(&String::from_utf8_lossy(&line)));
        let found = all.find(|it| it.range.contains(&address))?;
        self.known.push(found.clone());
        Some(found)
    }
}

/// A line holds the addresses, the access, an offset, a device and an inode.
fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.split_whitespace();
    let ((start, end), access, inode) =
        (fields.next()?.split_once('-')?, fields.next()?, fields.nth(2)?);
    let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    Some(Mapping {
        range,
        can_be_watched: access.starts_with("rw") && access.ends_with('p') && inode == "0",
    })
}
