//! What a module publishes: a version, a checksum and UCX's own address.
//!
//! UCX reads an address without knowing its length, so a damaged one must never reach it.

use sha2::{Digest, Sha256};

const VERSION: u8 = 1;
const CHECKSUM: usize = 8;

pub(crate) fn wrap(worker: &[u8]) -> Vec<u8> {
    [&[VERSION], &Sha256::digest(worker)[..CHECKSUM], worker].concat()
}

/// UCX's address in what a peer published.
pub(crate) fn unwrap(published: &[u8]) -> Result<&[u8], String> {
    if let Some(version) = published.first().filter(|&&version| version != VERSION) {
        return Err(format!("its mx address is of version {version}, and ours of {VERSION}"));
    }
    published
        .get(1 + CHECKSUM..)
        .filter(|worker| !worker.is_empty() && wrap(worker) == published)
        .ok_or_else(|| "its mx address is malformed".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_or_changed_address_is_refused() {
        let published = wrap(b"a worker");
        assert_eq!(unwrap(&published), Ok(&b"a worker"[..]));
        for index in 0..published.len() {
            let mut changed = published.clone();
            changed[index] ^= 1;
            assert!(unwrap(&changed).is_err() && unwrap(&published[..index]).is_err());
        }
    }
}
