//! Messages that check themselves: their bytes follow from their tag and length.

use crate::{assert_payload, payload};
use std::sync::Arc;
use weft_pml::{
    Comm, Mode, Rank, Status, Tag, Weft,
    raw::{self, Buffer, RequestId},
    tools,
};

/// Eager on every transport.
pub const SMALL: usize = 8;
/// A rendezvous on every transport.
pub const LARGE: usize = (1 << 20) + 3;
/// Sizes for a rule that must hold under each protocol.
pub const SIZES: [usize; 5] = [0, SMALL, 3000, 100_000, LARGE];
/// Every mode in which a send may precede its receive.
pub const MODES: [Mode; 3] = [Mode::Standard, Mode::Synchronous, Mode::Buffered];

const BLANK: u8 = 0xa5;
const GUARD_LEN: usize = 64;

/// In a rank: the sizes at which its transport's protocol changes.
pub fn thresholds() -> Vec<usize> {
    let loaded = tools::load(&weft_conf::Sources::from_env(), &[]).expect("the rank has loaded it");
    let opened =
        tools::open(&loaded, &Arc::new(tools::Directory::alone())).expect("it opens again");
    let limits = opened.modules[0].capabilities;
    let mut sizes = vec![limits.inline_size, limits.eager_limit, limits.max_fragment];
    if limits.features & weft_abi::raw::FEATURE_GET != 0 {
        sizes.extend([limits.zero_copy_min, limits.max_transfer]);
    }
    sizes
}

fn seed(tag: i32, len: usize) -> u64 {
    (tag as u64) << 40 ^ len as u64
}

/// The bytes of the message with this tag and length.
pub fn contents(tag: i32, len: usize) -> Vec<u8> {
    payload(seed(tag, len), len)
}

/// A blocking standard send.
#[track_caller]
pub fn send(comm: &Comm, to: u32, tag: i32, len: usize) {
    comm.send(&contents(tag, len), Rank(to), Tag(tag)).expect("the send succeeds");
}

/// A blocking receive of exactly that message.
#[track_caller]
pub fn expect(comm: &Comm, from: u32, tag: i32, len: usize) {
    let mut bytes = vec![BLANK; len + GUARD_LEN];
    let status = comm.recv(&mut bytes, Rank(from), Tag(tag)).expect("the receive succeeds");
    assert_eq!((status.source, status.tag), (Rank(from), Tag(tag)));
    assert_eq!((status.sent, status.delivered, status.cancelled), (len, len, false));
    assert_received(&status, &bytes);
}

/// Ranks 0 and 1 meet. All that either sent before has then reached the other.
#[track_caller]
pub fn meet(comm: &Comm) {
    const MEETING: i32 = 30_000;
    if comm.rank() == Rank(0) {
        send(comm, 1, MEETING, 0);
        expect(comm, 1, MEETING, 0);
    } else {
        expect(comm, 0, MEETING, 0);
        send(comm, 0, MEETING, 0);
    }
}

#[track_caller]
fn assert_received(status: &Status, bytes: &[u8]) {
    let (delivered, rest) = bytes.split_at(status.delivered);
    assert_payload(seed(status.tag.0, status.sent), delivered);
    assert!(rest.iter().all(|&byte| byte == BLANK), "bytes past {status:?} were written");
}

/// A request of the raw interface, with its buffer.
pub struct Operation {
    /// The request.
    pub id: RequestId,
    weft: Weft,
    /// Leaked unless the request is waited for.
    bytes: std::mem::ManuallyDrop<Vec<u8>>,
    receives: bool,
}

impl Operation {
    /// Starts a send.
    #[track_caller]
    pub fn send(comm: &Comm, mode: Mode, to: u32, tag: i32, len: usize) -> Self {
        let mut bytes = contents(tag, len);
        let buffer = Buffer::bytes(bytes.as_mut_ptr(), len);
        // SAFETY: the bytes are freed only after the request has completed.
        let id = unsafe { raw::isend(comm, buffer, Rank(to), Tag(tag), mode) };
        Self::new(comm, id.expect("the send starts"), bytes, false)
    }

    /// Posts a receive.
    #[track_caller]
    pub fn receive(comm: &Comm, from: Rank, tag: Tag, capacity: usize) -> Self {
        let mut bytes = vec![BLANK; capacity + GUARD_LEN];
        let buffer = Buffer::bytes(bytes.as_mut_ptr(), capacity);
        // SAFETY: as above.
        let id = unsafe { raw::irecv(comm, buffer, from, tag) };
        Self::new(comm, id.expect("the receive is posted"), bytes, true)
    }

    fn new(comm: &Comm, id: RequestId, bytes: Vec<u8>, receives: bool) -> Self {
        Self { id, weft: comm.weft().clone(), bytes: std::mem::ManuallyDrop::new(bytes), receives }
    }

    /// Drives progress, and tells whether it has completed.
    #[track_caller]
    pub fn is_complete(&self) -> bool {
        self.weft.progress().expect("progress succeeds");
        raw::peek(&self.weft, self.id).expect("the request is live").is_some()
    }

    /// Asks for it to be cancelled.
    #[track_caller]
    pub fn cancel(&self) -> &Self {
        raw::cancel(&self.weft, self.id).expect("the request is live");
        self
    }

    /// Waits. A receive's buffer must then hold what the status says, and nothing else.
    #[track_caller]
    pub fn wait(self) -> Status {
        let status = raw::wait(&self.weft, self.id).expect("the request is live");
        let bytes = std::mem::ManuallyDrop::into_inner(self.bytes);
        if self.receives {
            assert!(status.delivered + GUARD_LEN <= bytes.len(), "{status:?} overflows");
            assert_received(&status, &bytes);
        }
        status
    }

    /// Waits for it to complete as usual.
    #[track_caller]
    pub fn succeed(self) -> Status {
        let status = self.wait();
        assert!(status.error.is_none() && !status.cancelled, "{status:?}");
        status
    }

    /// Waits for it to complete as cancelled.
    #[track_caller]
    pub fn assert_cancelled(self) {
        let status = self.wait();
        assert!(status.cancelled && status.error.is_none() && status.delivered == 0, "{status:?}");
    }
}
