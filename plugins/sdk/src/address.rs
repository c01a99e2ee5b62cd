//! What a module publishes: a version, the fields in postcard's format, and a checksum.

use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use weft_abi::{Host, raw::MAX_MODULES};

const CHECKSUM_LEN: usize = 8;
/// Most addresses are shorter. Each look-up encodes one, to check it.
const USUAL_LEN: usize = 128;

/// A module's address. Only one that is whole, and of this version, is ever decoded, so its fields
/// may go on to a library that does not check them.
pub trait Address: Serialize + DeserializeOwned {
    /// Raise it with any change to the fields, or to what the transport sends.
    const VERSION: u8;

    /// Whether the fields make sense. One that does not is refused as malformed.
    fn is_valid(&self) -> bool {
        true
    }

    /// The bytes to publish.
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(USUAL_LEN);
        bytes.push(Self::VERSION);
        let bytes = postcard::to_extend(self, bytes);
        with_checksum(bytes.expect("a vector takes any length"))
    }

    /// The address in `bytes`, or what is wrong with it, as in "is malformed".
    fn decode(bytes: &[u8]) -> Result<Self, String> {
        if let Some(version) = bytes.first().filter(|&&version| version != Self::VERSION) {
            return Err(format!("is of version {version}, and ours of {}", Self::VERSION));
        }
        let address = bytes.get(1..).and_then(|fields| postcard::from_bytes::<Self>(fields).ok());
        let is_whole = |address: &Self| address.is_valid() && address.encode() == bytes;
        address.filter(is_whole).ok_or_else(|| "is malformed".to_owned())
    }

    /// What `peer` has published, or why it cannot be reached.
    fn look_up(host: &Host, peer: u32) -> Result<Published<Self>, String> {
        let (name, found) = (host.transport(), host.peer(peer).zip(host.introduce(peer)));
        let (published, introduction) = found.ok_or("its address cannot be looked up")?;
        if published.addresses.is_empty() {
            return Err(format!("it has not opened {name}"));
        }
        let modules = published.addresses.iter().take(MAX_MODULES).map(|bytes| Self::decode(bytes));
        Ok(Published {
            modules: modules
                .collect::<Result<_, _>>()
                .map_err(|why| format!("its {name} address {why}"))?,
            same_host: published.same_host,
            alias: introduction.alias,
        })
    }
}

/// What a peer has published.
pub struct Published<A> {
    /// The address of each of its modules: at least one.
    pub modules: Vec<A>,
    /// It shares this process's memory and namespaces.
    pub same_host: bool,
    /// Its number for this process.
    pub alias: u32,
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend_from_slice(&Sha256::digest(&bytes)[..CHECKSUM_LEN]);
    bytes
}

/// Decodes any fields as an `A`, with a checksum that fits them.
#[cfg(fuzzing)]
pub fn fuzz<A: Address>(data: &[u8]) -> Option<A> {
    A::decode(&with_checksum([&[A::VERSION], data].concat())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Address for (u32, String) {
        const VERSION: u8 = 3;
    }

    #[test]
    fn only_a_whole_address_of_our_version_is_decoded() {
        let address = (4711, "a worker".to_owned());
        let (bytes, decode) = (address.encode(), <(u32, String)>::decode);
        assert_eq!(decode(&bytes), Ok(address));
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 1;
            let expected =
                if index == 0 { "is of version 2, and ours of 3" } else { "is malformed" };
            assert_eq!(decode(&changed).unwrap_err(), expected);
            assert!(decode(&bytes[..index]).is_err());
        }
        assert!(decode(&[&bytes[..], &[0]].concat()).is_err());
    }
}
