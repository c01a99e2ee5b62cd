//! The identity of a host, as far as shared memory is concerned.

use std::{fs, os::unix::fs::MetadataExt};

/// Equal for processes with the same boot id and the same network and PID namespaces.
///
/// The host name plays no part: containers may share it and nothing else.
pub(super) fn identity() -> Option<[u8; 16]> {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let boot_id = u128::from_str_radix(&boot_id.trim().replace('-', ""), 16).ok()?;
    let namespace = |kind| fs::metadata(format!("/proc/thread-self/ns/{kind}")).map(|ns| ns.ino());
    let namespaces = u128::from(namespace("net").ok()?) << 64 | u128::from(namespace("pid").ok()?);
    Some((boot_id ^ namespaces).to_le_bytes())
}
