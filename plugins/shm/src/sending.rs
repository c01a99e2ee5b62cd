//! Sending what does not fit one line, and waking its receiver.

use crate::{
    frame::{MAX_FRAGMENT, MAX_INLINE},
    holding::Room,
    limit::explain,
    module::ShmModule,
    outlet::{self, Outlet},
};
use weft_abi::{Failure, Header, Module, SendFlags, Status};

impl ShmModule {
    #[inline(always)]
    pub(crate) fn outlet(&mut self, peer: u32) -> Option<&mut Outlet> {
        self.endpoints.get_mut(peer)?.outlet.as_mut()
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn wake(&mut self, peer: u32) {
        if let Some(endpoint) = self.endpoints.get(peer) {
            self.doorbell.ring(&endpoint.address);
        }
    }

    #[inline(never)]
    pub(crate) fn send_any(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
    ) -> Status {
        if payload.len() <= MAX_INLINE {
            let Some(room) = self.reserve(peer, flags, payload.len()) else { return Status::Busy };
            outlet::fill(room, payload);
        } else {
            let Some(room) = self.reserve_block(peer, flags, payload.len()) else {
                return Status::Busy;
            };
            // SAFETY: the room has just been reserved for this length.
            unsafe { self.outlet(peer).expect("it gave the room").fill_block(&room, payload) };
        }
        self.commit(peer, flags, header, payload.len(), 0)
    }

    pub(crate) fn reserve_block(
        &mut self,
        peer: u32,
        flags: SendFlags,
        len: usize,
    ) -> Option<Room> {
        assert!(len <= MAX_FRAGMENT, "the host sent a frame over max_fragment");
        let endpoint = self.endpoints.get_mut(peer).filter(|endpoint| !endpoint.has_failed())?;
        let outlet = endpoint.outlet.as_mut()?;
        match outlet.reserve_block(&mut self.pool, &mut endpoint.holding, len, flags.is_bulk()) {
            Ok(Some(room)) => return Some(room),
            Ok(None) => {
                let consumed = outlet.ring.consumed();
                self.note_blocked(peer, consumed);
            }
            Err(error) => self.fail(peer, Failure::Broken, &explain("grow the shm pool", error)),
        }
        None
    }

    #[cold]
    pub(crate) fn note_blocked(&mut self, peer: u32, consumed: u64) {
        self.counters.busy += 1;
        match self.blocked.iter_mut().find(|(other, _)| *other == peer) {
            Some(entry) => entry.1 = consumed,
            None => self.blocked.push((peer, consumed)),
        }
    }
}
