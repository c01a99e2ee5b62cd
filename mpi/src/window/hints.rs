//! The standard's hints for a window. But for those of its allocation, they are kept only to be returned.

use std::sync::Mutex;

use crate::{
    abi::{InfoHandle, constants::WIN_FLAVOR_SHARED},
    argument::Out,
    error::Result,
    info,
    registry::lock,
};

pub(super) const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

const DEFAULTS: [(&str, &str); 7] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    (NONCONTIGUOUS, "false"),
];

pub(super) struct Hints(Mutex<Vec<(&'static str, Vec<u8>)>>);

impl Hints {
    pub(super) fn new(given: InfoHandle, flavor: i32) -> Result<Self> {
        let known = DEFAULTS
            .into_iter()
            .filter(|&(key, _)| key != NONCONTIGUOUS || flavor == WIN_FLAVOR_SHARED);
        let hints = Self(Mutex::new(known.map(|(key, value)| (key, value.into())).collect()));
        hints.take(given, "").map(|()| hints)
    }

    pub(super) fn update(&self, given: InfoHandle) -> Result<()> {
        self.take(given, NONCONTIGUOUS)
    }

    fn take(&self, given: InfoHandle, fixed: &str) -> Result<()> {
        for (key, value) in lock(&self.0).iter_mut().filter(|(key, _)| *key != fixed) {
            let is_truth = matches!(&value[..], b"true" | b"false");
            let new = if is_truth {
                info::truth(given, key)?.map(|it| it.to_string().into())
            } else {
                info::hint(given, key)?
            };
            new.into_iter().for_each(|new| *value = new);
        }
        Ok(())
    }

    pub(super) fn give(&self, out: Out<InfoHandle>) -> Result<()> {
        let hints = lock(&self.0);
        let kinds = (info::MEMORY_KINDS.0.as_bytes(), info::MEMORY_KINDS.1.as_bytes());
        info::give(
            hints.iter().map(|(key, value)| (key.as_bytes(), &value[..])).chain([kinds]),
            out,
        )
    }
}
