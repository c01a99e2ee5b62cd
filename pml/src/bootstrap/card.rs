//! What a rank publishes, and its encoding.
//!
//! Little-endian: format (1 byte), flags (1), wire version (2), host (16), unexpected limit (8),
//! the secret if flagged (32), then the transports. Each list and each string of bytes follows
//! its length (4).

use weft_abi::raw::SECRET_LEN;

pub(super) type Secret = [u8; SECRET_LEN];

/// The longest encoded card.
pub(super) const MAX_RECORD: usize = 256 << 10;

const FORMAT: u8 = 1;
const NATIVE_MATCHING: u8 = 1;
const HAS_SECRET: u8 = 2;
const OUTNUMBERS_CORES: u8 = 4;

/// All that a peer needs to talk to a rank.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Card {
    /// Equal for ranks that can share memory.
    pub host_id: [u8; 16],
    /// The version of the PML's frames.
    pub wire_version: u16,
    /// Whether the transport matches, and not the PML.
    pub native_matching: bool,
    /// Whether it finds that the job's ranks share the cores of one host.
    pub outnumbers_cores: bool,
    /// The bytes that it holds for unexpected payloads.
    pub unexpected_limit: u64,
    /// Each transport's name, and the address of each of its modules.
    pub transports: Vec<(String, Vec<Vec<u8>>)>,
}

impl Card {
    /// The record that a launcher stores. Rank 0's carries the job's secret.
    pub fn encode(&self, secret: Option<&Secret>) -> Vec<u8> {
        let flags = u8::from(self.native_matching) * NATIVE_MATCHING
            + u8::from(self.outnumbers_cores) * OUTNUMBERS_CORES
            + u8::from(secret.is_some()) * HAS_SECRET;
        let mut record = vec![FORMAT, flags];
        record.extend(self.wire_version.to_le_bytes());
        record.extend(self.host_id);
        record.extend(self.unexpected_limit.to_le_bytes());
        record.extend(secret.into_iter().flatten());
        put_length(&mut record, self.transports.len());
        for (name, addresses) in &self.transports {
            put_bytes(&mut record, name.as_bytes());
            put_length(&mut record, addresses.len());
            addresses.iter().for_each(|address| put_bytes(&mut record, address));
        }
        record
    }

    pub(super) fn decode(record: &[u8]) -> Result<(Self, Option<Secret>), &'static str> {
        let mut reader = Reader(record);
        let [format, flags] = reader.array()?;
        if format != FORMAT || flags & !(NATIVE_MATCHING | HAS_SECRET | OUTNUMBERS_CORES) != 0 {
            return Err("it comes from another version of Weft");
        }
        let wire_version = u16::from_le_bytes(reader.array()?);
        let host_id = reader.array()?;
        let unexpected_limit = u64::from_le_bytes(reader.array()?);
        let secret = (flags & HAS_SECRET != 0).then(|| reader.array()).transpose()?;
        let transports = reader.list(|reader| {
            let name = String::from_utf8(reader.bytes()?).map_err(|_| "a name is not text")?;
            Ok((name, reader.list(Reader::bytes)?))
        })?;
        if !reader.0.is_empty() {
            return Err("bytes follow its end");
        }
        let [native_matching, outnumbers_cores] =
            [NATIVE_MATCHING, OUTNUMBERS_CORES].map(|flag| flags & flag != 0);
        let card = Self {
            host_id,
            wire_version,
            native_matching,
            outnumbers_cores,
            unexpected_limit,
            transports,
        };
        Ok((card, secret))
    }
}

fn put_length(record: &mut Vec<u8>, length: usize) {
    record.extend((length as u32).to_le_bytes());
}

fn put_bytes(record: &mut Vec<u8>, bytes: &[u8]) {
    put_length(record, bytes.len());
    record.extend(bytes);
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    const SHORT: &'static str = "it is cut short";

    fn array<const N: usize>(&mut self) -> Result<[u8; N], &'static str> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Self::SHORT)?;
        self.0 = rest;
        Ok(*array)
    }

    fn bytes(&mut self) -> Result<Vec<u8>, &'static str> {
        let length = u32::from_le_bytes(self.array()?) as usize;
        self.0.split_off(..length).map(<[u8]>::to_vec).ok_or(Self::SHORT)
    }

    fn list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Result<T, &'static str>,
    ) -> Result<Vec<T>, &'static str> {
        (0..u32::from_le_bytes(self.array()?)).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card() -> Card {
        Card {
            host_id: [7; 16],
            wire_version: 3,
            native_matching: true,
            outnumbers_cores: true,
            unexpected_limit: 1 << 40,
            transports: vec![("a".into(), vec![vec![1, 2], vec![]]), ("b".into(), vec![])],
        }
    }

    #[test]
    fn a_card_survives_encoding() {
        for secret in [None, Some([9; SECRET_LEN])] {
            assert_eq!(Card::decode(&card().encode(secret.as_ref())), Ok((card(), secret)));
        }
    }

    #[test]
    fn a_record_of_another_length_or_format_is_refused() {
        let record = card().encode(None);
        for length in 0..record.len() {
            assert_eq!(Card::decode(&record[..length]), Err(Reader::SHORT));
        }
        assert!(Card::decode(&[&record[..], &[0]].concat()).is_err());
        assert!(Card::decode(&[&[FORMAT + 1], &record[1..]].concat()).is_err());
    }
}
