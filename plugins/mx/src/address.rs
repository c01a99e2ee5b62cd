//! What a module publishes: a version, a checksum, its process's id and UCX's own address.
//!
//! UCX reads an address without knowing its length, so a damaged one must never reach it.

use sha2::{Digest, Sha256};

const VERSION: u8 = 2;
const CHECKSUM: usize = 8;

#[derive(Debug, PartialEq)]
pub(crate) struct Address<'a> {
    /// Little-endian on the wire.
    pub(crate) pid: u32,
    pub(crate) worker: &'a [u8],
}

impl<'a> Address<'a> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let content = [&self.pid.to_le_bytes(), self.worker].concat();
        [&[VERSION], &Sha256::digest(&content)[..CHECKSUM], &content].concat()
    }

    pub(crate) fn decode(published: &'a [u8]) -> Result<Self, String> {
        if let Some(version) = published.first().filter(|&&version| version != VERSION) {
            return Err(format!("its mx address is of version {version}, and ours of {VERSION}"));
        }
        published
            .get(1 + CHECKSUM..)
            .and_then(<[u8]>::split_first_chunk)
            .map(|(pid, worker)| Self { pid: u32::from_le_bytes(*pid), worker })
            .filter(|address| !address.worker.is_empty() && address.encode() == published)
            .ok_or_else(|| "its mx address is malformed".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_or_changed_address_is_refused() {
        let address = Address { pid: 4711, worker: b"a worker" };
        let published = address.encode();
        assert_eq!(Address::decode(&published), Ok(address));
        for index in 0..published.len() {
            let mut changed = published.clone();
            changed[index] ^= 1;
            assert!(Address::decode(&changed).is_err());
            assert!(Address::decode(&published[..index]).is_err());
        }
    }
}
