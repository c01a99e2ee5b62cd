//! A long put or get by the transport's own, which needs nothing of the target but a key.

use super::{Carrier, message::take};
use crate::{process::PeerId, transport::ModuleId};
use weft_abi::{Region, raw};

/// In the token of each of these transfers, and in no other of the PML's.
const MARK: u64 = 1 << 63;

#[inline(always)]
pub(crate) fn is_transfer(token: u64) -> bool {
    token & MARK != 0
}

pub(super) fn token(key: usize) -> u64 {
    MARK | key as u64
}

pub(super) fn key_of(token: u64) -> usize {
    (token & !MARK) as usize
}

/// The rail on which a key would serve a transfer of `len` bytes.
pub(super) fn rail_for(
    carrier: &mut impl Carrier,
    peer: PeerId,
    is_get: bool,
    len: usize,
) -> Option<ModuleId> {
    carrier.only_rail(peer).filter(|&id| {
        let module = carrier.module(id);
        len >= module.capabilities.zero_copy_min
            && module.offers(if is_get { raw::FEATURE_GET } else { raw::FEATURE_PUT })
    })
}

fn register(
    carrier: &mut impl Carrier,
    id: ModuleId,
    peer: u32,
    access: u32,
    memory: *mut [u8],
) -> Option<Region> {
    let mut region = Region { handle: 0, key_len: 0, key: [0; raw::MAX_KEY] };
    // SAFETY: both callers keep the memory lent until they deregister it.
    unsafe { carrier.module(id).register(peer, access, memory.cast(), memory.len(), &mut region) }
        .then_some(region)
}

/// The registrations of one part of a window, which last as long as it does.
#[derive(Default)]
pub(super) struct Registrations(Vec<(ModuleId, u32, Option<Region>)>);

impl Registrations {
    /// Adds the address and a key for `peer` to an answer, if there can be one.
    pub(super) fn offer(
        &mut self,
        carrier: &mut impl Carrier,
        peer: PeerId,
        memory: *mut [u8],
        answer: &mut Vec<u8>,
    ) {
        // Memcheck would not know which bytes the peer has written.
        let Some(id) = carrier.only_rail(peer).filter(|_| !weft_valgrind::is_memcheck()) else {
            return;
        };
        let module = carrier.module(id);
        let user = match module.offers(raw::FEATURE_LASTING_REGISTRATION) {
            true => raw::EVERY_PEER,
            false if module.offers(raw::FEATURE_FREE_REGISTRATION) => peer.index(),
            // It would pin the window once for each peer.
            false => return,
        };
        let write = if module.offers(raw::FEATURE_PUT) { raw::ACCESS_REMOTE_WRITE } else { 0 };
        let known = self.0.iter().position(|&(module, peer, _)| (module, peer) == (id, user));
        let at = known.unwrap_or_else(|| {
            self.0.push((
                id,
                user,
                register(carrier, id, user, raw::ACCESS_REMOTE_READ | write, memory),
            ));
            self.0.len() - 1
        });
        if let Some(region) = &self.0[at].2 {
            answer.extend_from_slice(&(memory.addr() as u64).to_le_bytes());
            answer.extend_from_slice(&region.key[..region.key_len.min(raw::MAX_KEY)]);
        }
    }

    pub(super) fn end(&mut self, carrier: &mut impl Carrier) {
        for (id, _, region) in self.0.drain(..) {
            region.into_iter().for_each(|region| carrier.module(id).deregister(region.handle));
        }
    }
}

/// What an origin needs to reach a part of a window by itself.
pub(super) struct Key {
    address: u64,
    bytes: Vec<u8>,
}

impl Key {
    pub(super) fn parse(mut bytes: &[u8]) -> Option<Self> {
        let address = u64::from_le_bytes(take(&mut bytes)?);
        (bytes.len() <= raw::MAX_KEY).then(|| Self { address, bytes: bytes.to_vec() })
    }

    /// Starts a transfer between `local` and the window's bytes from `offset` on. Gives its status,
    /// and the registration to end when it has.
    ///
    /// # Safety
    /// `local` must be lent until then.
    pub(super) unsafe fn start(
        &self,
        carrier: &mut impl Carrier,
        (id, peer): (ModuleId, PeerId),
        (is_get, local, offset): (bool, *mut [u8], isize),
        token: u64,
    ) -> Option<(u32, u64)> {
        let access = if is_get { raw::ACCESS_LOCAL } else { 0 };
        let local_handle = register(carrier, id, peer.index(), access, local)?.handle;
        let (remote, key) = (self.address.wrapping_add(offset as u64), raw::Bytes::of(&self.bytes));
        let transfer = raw::Transfer {
            local: local.cast(),
            local_handle,
            remote,
            key,
            len: local.len(),
            token,
        };
        let module = carrier.module(id);
        // SAFETY: the memory is registered, and the caller lends it.
        let status = unsafe {
            if is_get {
                module.get(peer.index(), &transfer)
            } else {
                module.put(peer.index(), &transfer)
            }
        };
        Some((status, local_handle))
    }
}
