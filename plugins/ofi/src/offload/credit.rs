//! Flow control. A provider keeps a whole buffer for each unexpected message, without limit, so a
//! sender may leave only so many with it. A pull takes them out, so no program deadlocks.

use super::Message;
use crate::module::Port;

/// The messages of one sender that the receiver's provider may hold.
const ALLOWED: usize = 512;
/// The receiver returns this much credit at a time.
const RETURNED: usize = ALLOWED / 2;

/// One endpoint's messages, in both directions.
#[derive(Default)]
pub(crate) struct Credit {
    spent: usize,
    owed: usize,
}

impl Credit {
    #[inline(always)]
    pub(crate) fn is_left(&self) -> bool {
        self.spent < ALLOWED
    }

    #[inline(always)]
    pub(super) fn spend(&mut self) {
        self.spent += 1;
    }

    pub(super) fn regain(&mut self) {
        self.spent = self.spent.saturating_sub(RETURNED);
    }
}

impl Port {
    /// This message has left the provider.
    #[inline(always)]
    pub(super) fn count_taken(&mut self, message: &[u8]) {
        let Some(peer) = Message::sender(message) else { return };
        let Some(endpoint) = self.endpoints.get_mut(peer) else { return };
        endpoint.credit.owed = (endpoint.credit.owed + 1) % RETURNED;
        if endpoint.credit.owed == 0 {
            self.return_credit(peer);
        }
    }
}
