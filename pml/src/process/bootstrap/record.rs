//! What a rank publishes through its launcher, as in other MPIs' modex.

use serde::{Deserialize, Serialize};
use weft_abi::raw::SECRET_LEN;

/// The longest encoded record.
pub(super) const MAX_RECORD: usize = 256 << 10;

/// The first byte. The rest is in postcard's format.
const FORMAT: u8 = 5;

/// All that a peer needs to talk to a rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressRecord {
    /// Equal for ranks that can share memory.
    pub host_id: [u8; 16],
    /// Its host as its launcher tells them apart, in a job too large to compare `host_id`s.
    pub node: Option<u64>,
    /// The version of the PML's frames.
    pub wire_version: u16,
    /// Whether the transport matches, and not the PML.
    pub native_matching: bool,
    /// Whether it finds that the job's ranks share the cores of one host.
    pub outnumbers_cores: bool,
    /// Whether it has `pml.report` set. Rank 0's holds for the job.
    pub reports: bool,
    /// The bytes that it holds for unexpected payloads.
    pub unexpected_limit: u64,
    /// How fast its transports say that they are. Rank 0's hold for the job.
    pub ratings: Ratings,
    /// The keys of `[collective]` that it has set, with their values.
    pub algorithms: Vec<(String, String)>,
    /// Each transport's name, and the address of each of its modules.
    pub transports: Vec<(String, Vec<Vec<u8>>)>,
}

/// What a transport says of its own speed. It is no measurement, so it is the same on every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rating {
    /// The time of a short message.
    pub latency_ns: u32,
    /// In MB/s.
    pub bandwidth: u64,
}

/// The ratings of the transports that a rank prefers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ratings {
    /// Within its host.
    pub local: Rating,
    /// To other hosts.
    pub network: Rating,
    /// The first of them copies through memory.
    pub shares_memory: bool,
}

impl Default for Ratings {
    /// Shared memory, and a network of 100 Gbit/s.
    fn default() -> Self {
        Self {
            local: Rating { latency_ns: 200, bandwidth: 20_000 },
            network: Rating { latency_ns: 2000, bandwidth: 12_500 },
            shares_memory: true,
        }
    }
}

/// What rank 0 draws at random for the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) secret: [u8; SECRET_LEN],
    /// Sets the job apart from others.
    pub(super) number: u64,
}

impl AddressRecord {
    /// A key of `[collective]` on which two ranks differ, with this one's value and the other's.
    pub(crate) fn other_algorithm<'a>(&'a self, other: &'a Self) -> Option<[&'a str; 3]> {
        let value = |record: &'a Self, key: &str| {
            record.algorithms.iter().find(|it| it.0 == key).map_or("auto", |it| &*it.1)
        };
        let keys = self.algorithms.iter().chain(&other.algorithms).map(|(key, _)| &**key);
        keys.map(|key| [key, value(self, key), value(other, key)]).find(|it| it[1] != it[2])
    }

    /// The bytes that a launcher stores. Rank 0's carry the job's identity.
    pub(super) fn encode(&self, identity: Option<&Identity>) -> Vec<u8> {
        postcard::to_extend(&(self, identity), vec![FORMAT]).expect("a vector takes any length")
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<(Self, Option<Identity>), String> {
        let Some(bytes) = bytes.strip_prefix(&[FORMAT]) else {
            return Err("it comes from another version of Weft".to_owned());
        };
        match postcard::take_from_bytes(bytes) {
            Ok((decoded, [])) => Ok(decoded),
            Ok(_) => Err("bytes follow its end".to_owned()),
            Err(error) => Err(format!("it is garbled or cut short: {error}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record() -> AddressRecord {
        AddressRecord {
            host_id: [7; 16],
            node: Some(4),
            wire_version: 3,
            native_matching: true,
            outnumbers_cores: true,
            reports: true,
            unexpected_limit: 1 << 40,
            ratings: Ratings::default(),
            algorithms: vec![("scan".into(), "direct".into())],
            transports: vec![("a".into(), vec![vec![1, 2], vec![]]), ("b".into(), vec![])],
        }
    }

    #[test]
    fn a_record_survives_encoding() {
        for identity in [None, Some(Identity { secret: [9; SECRET_LEN], number: 5 })] {
            let bytes = record().encode(identity.as_ref());
            assert_eq!(AddressRecord::decode(&bytes), Ok((record(), identity)));
        }
    }

    #[test]
    fn a_record_of_another_length_or_format_is_refused() {
        let bytes = record().encode(None);
        for length in 0..bytes.len() {
            assert!(AddressRecord::decode(&bytes[..length]).is_err());
        }
        assert!(AddressRecord::decode(&[&bytes[..], &[0]].concat()).is_err());
        assert!(AddressRecord::decode(&[&[FORMAT - 1], &bytes[1..]].concat()).is_err());
    }
}
