//! The hints that change what a file does.

use bytemuck::{Pod, Zeroable};

use crate::Direction;

/// Keys and their values.
pub type Info = Vec<(String, String)>;

const BUFFER_SIZE: u32 = 1 << 20;
const MAX_BUFFER_SIZE: u64 = 256 << 20;

/// Whether collective calls go through aggregators.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Buffering(u32);

impl Buffering {
    pub(crate) const AUTOMATIC: Self = Self(0);
    pub(crate) const NEVER: Self = Self(2);
    const NAMES: [&str; 3] = ["automatic", "enable", "disable"];

    fn named(name: &str) -> Option<Self> {
        let index = Self::NAMES.iter().position(|known| known.eq_ignore_ascii_case(name))?;
        Some(Self(index as u32))
    }

    fn name(self) -> String {
        Self::NAMES[self.0 as usize].into()
    }
}

/// The hints in use. They are plain data, so that rank 0 can send the others its own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Hints {
    buffer_size: u32,
    /// 0 unless it was given, as is `aggregators`.
    striping_unit: u32,
    aggregators: u32,
    permissions: u32,
    reads: Buffering,
    writes: Buffering,
}

impl Default for Hints {
    fn default() -> Self {
        Self { buffer_size: BUFFER_SIZE, permissions: 0o666, ..Self::zeroed() }
    }
}

impl Hints {
    /// MPI lets a library pass over any hint, so a bad value is a warning.
    pub(crate) fn updated(mut self, info: &Info) -> Self {
        for (key, value) in info {
            if let Err(expected) = self.set(key, value.trim()) {
                log::warn!("the file hint {key}={value:?} is ignored: it must be {expected}");
            }
        }
        self
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), &'static str> {
        let number = || value.parse::<u64>().ok().filter(|&n| n > 0).ok_or("a positive number");
        let size = || number().map(|size| size.min(MAX_BUFFER_SIZE) as u32);
        let buffering = || Buffering::named(value).ok_or("enable, disable or automatic");
        match key {
            "cb_buffer_size" => self.buffer_size = size()?,
            "striping_unit" => self.striping_unit = size()?,
            "cb_nodes" => self.aggregators = number()?.try_into().unwrap_or(u32::MAX),
            "romio_cb_read" => self.reads = buffering()?,
            "romio_cb_write" => self.writes = buffering()?,
            "collective_buffering" => {
                let is_wanted = value.parse().map_err(|_| "true or false")?;
                self.reads = if is_wanted { Buffering::AUTOMATIC } else { Buffering::NEVER };
                self.writes = self.reads;
            }
            "file_perm" => {
                let bits = u32::from_str_radix(value, 8).ok().filter(|&bits| bits <= 0o777);
                self.permissions = bits.ok_or("an octal number up to 0777")?;
            }
            _ => {}
        }
        Ok(())
    }

    /// How much of the file an aggregator holds at a time: whole stripes of the file system.
    pub(crate) fn block_size(&self) -> u64 {
        self.buffer_size.next_multiple_of(self.striping_unit.max(1)).into()
    }

    pub(crate) fn aggregators(&self) -> Option<usize> {
        (self.aggregators != 0).then_some(self.aggregators as usize)
    }

    pub(crate) fn permissions(&self) -> u32 {
        self.permissions
    }

    pub(crate) fn buffering(&self, direction: Direction) -> Buffering {
        if direction == Direction::Read { self.reads } else { self.writes }
    }

    /// `aggregators` is their number in fact.
    pub(crate) fn describe(&self, aggregators: usize) -> Info {
        let is_buffered = [self.reads, self.writes] != [Buffering::NEVER; 2];
        let always = [
            ("cb_buffer_size", self.buffer_size.to_string()),
            ("cb_nodes", aggregators.to_string()),
            ("collective_buffering", is_buffered.to_string()),
            ("romio_cb_read", self.reads.name()),
            ("romio_cb_write", self.writes.name()),
        ];
        let unit =
            (self.striping_unit != 0).then(|| ("striping_unit", self.striping_unit.to_string()));
        always.into_iter().chain(unit).map(|(key, value)| (key.into(), value)).collect()
    }
}
