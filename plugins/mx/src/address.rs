//! What a module publishes.

use serde::{Deserialize, Serialize};
use weft_sdk::Whereabouts;

#[derive(Serialize, Deserialize)]
pub(crate) struct Address {
    /// UCX reads its own address without knowing its length, so a damaged one must never reach it.
    pub(crate) worker: Vec<u8>,
    pub(crate) whereabouts: Whereabouts,
}

impl weft_sdk::Address for Address {
    const VERSION: u8 = 3;

    fn is_valid(&self) -> bool {
        !self.worker.is_empty()
    }
}
