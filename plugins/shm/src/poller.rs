//! What can make the module's descriptor readable. The end of a process has its rank for a key.

/// Not the poll set of rings, which the kernel knows nothing of.
pub(crate) type Poller = weft_sdk::PollSet;

pub(crate) const LISTENER: u64 = u64::MAX;
pub(crate) const DOORBELL: u64 = u64::MAX - 1;
