//! The queues of posted receives and of unexpected messages.
//!
//! Both are lists in the order of arrival, hashed lazily: a search looks at the head, and moves
//! what it passes over into bins by envelope. So traffic that matches in order pays for no hash,
//! no entry is passed over twice, and every operation takes constant time on average at any depth.

mod bins;
mod fifo;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use posted::Posted;
pub(crate) use unexpected::Unexpected;

use crate::envelope::{Envelope, Rank, Tag};

/// The wildcard forms: bit 0 is any source, and bit 1 any tag.
const FORMS: usize = 4;

#[inline(always)]
fn form_of(pattern: &Envelope) -> usize {
    usize::from(pattern.source == Rank::ANY) | usize::from(pattern.tag == Tag::ANY) << 1
}

#[inline(always)]
fn key_of(pattern: &Envelope) -> bins::Key {
    pattern.to_words()
}

/// The key of the one pattern of `form` that takes `message`, if any does.
#[inline(always)]
fn key_in_form(message: &Envelope, form: usize) -> Option<bins::Key> {
    let mut pattern = *message;
    if form & 1 != 0 {
        pattern.source = Rank::ANY;
    }
    if form & 2 != 0 {
        if message.tag.is_internal() {
            return None;
        }
        pattern.tag = Tag::ANY;
    }
    Some(key_of(&pattern))
}
