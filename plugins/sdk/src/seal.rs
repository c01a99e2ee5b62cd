//! Proof that a message comes from a holder of the secret.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use weft_abi::raw::SECRET_LEN;

/// Seals and opens the messages of one conversation, in order. Each ends in an HMAC-SHA-256 over
/// the purpose and all messages so far, so it holds nowhere else. It hides nothing.
#[derive(Clone)]
pub struct Seal(Hmac<Sha256>);

impl Seal {
    /// The bytes that sealing adds.
    pub const LEN: usize = 32;

    /// Begins a conversation. Give each protocol a `purpose` of its own.
    pub fn new(secret: &[u8; SECRET_LEN], purpose: &str) -> Self {
        let mut seal = Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"));
        seal.absorb(purpose.as_bytes());
        seal
    }

    fn absorb(&mut self, content: &[u8]) -> Hmac<Sha256> {
        self.0.update(&(content.len() as u64).to_le_bytes());
        self.0.update(content);
        self.0.clone()
    }

    /// The next message, made of `content`.
    pub fn seal(&mut self, content: &[u8]) -> Vec<u8> {
        [content, &self.absorb(content).finalize().into_bytes()].concat()
    }

    /// A key that belongs to the conversation so far, and that no message gives away.
    pub fn derive_key(&self) -> [u8; SECRET_LEN] {
        // No message has this length.
        self.0.clone().chain_update(u64::MAX.to_le_bytes()).finalize().into_bytes().into()
    }

    /// The content of the next message, if its sender knows the secret.
    pub fn open<'a>(&mut self, message: &'a [u8]) -> Option<&'a [u8]> {
        let (content, code) = message.split_last_chunk::<{ Self::LEN }>()?;
        self.absorb(content).verify_slice(code).is_ok().then_some(content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unchanged_message_with_the_same_secret_and_purpose_opens() {
        let seal = || Seal::new(&[1; SECRET_LEN], "this");
        let message = seal().seal(b"hello");
        assert_eq!(seal().open(&message), Some(&b"hello"[..]));
        assert_eq!(Seal::new(&[2; SECRET_LEN], "this").open(&message), None);
        assert_eq!(Seal::new(&[1; SECRET_LEN], "that").open(&message), None);
        for index in 0..message.len() {
            let mut changed = message.clone();
            changed[index] ^= 1;
            assert_eq!((seal().open(&changed), seal().open(&message[..index])), (None, None));
        }
    }

    #[test]
    fn an_answer_holds_for_one_challenge_only() {
        let after = |challenge: &[u8]| {
            let mut seal = Seal::new(&[1; SECRET_LEN], "this");
            seal.seal(challenge);
            seal
        };
        let answer = after(b"one").seal(&[]);
        assert!(after(b"one").open(&answer).is_some() && after(b"two").open(&answer).is_none());
    }
}
