//! The inboxes of a host's ranks, which carry a pair's first small frames with no set-up.
//!
//! An inbox is one word, the head of a list. A sender writes an entry in a page of its own, and
//! links it in with one compare-and-swap, so a sender that is killed halfway holds up nobody. The
//! receiver takes the whole list at once. No entry is written twice: a sender has an allowance for
//! each peer, and then moves on to a ring.

use crate::{
    host_segment::{ALLOWANCE, HostSegment},
    ring::LINE,
};
use std::{
    ops::Range,
    slice,
    sync::atomic::{
        AtomicU32, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};
use weft_sdk::{Fragment, Header};

/// An inbox's word holds the line of the latest entry or 0, and these flags.
const LATEST: u64 = u32::MAX as u64;
const HAS_REQUEST: u64 = 1 << 32;
const SLEEPS: u64 = 1 << 33;

const CLOSED_BY_SENDER: u32 = 1;
const CLOSED_BY_RECEIVER: u32 = 2;

/// The start of an entry. The header and the payload follow.
#[repr(C, align(8))]
struct Prefix {
    /// The line of the entry that came to the same inbox before, or 0.
    earlier: AtomicU32,
    /// The line of the first entry of its stream.
    stream: AtomicU32,
    sender: AtomicU32,
    len: AtomicU32,
    /// In a stream's first entry, the sides that have disconnected.
    closed: AtomicU32,
}

const PAYLOAD_AT: usize = size_of::<Prefix>() + size_of::<Header>();

fn entry_len(len: usize) -> usize {
    (PAYLOAD_AT + len).next_multiple_of(LINE)
}

/// The entries from one endpoint to another, by the line of the first.
#[derive(Clone, Copy)]
pub(crate) struct Stream(u32);

/// One endpoint's use of the inboxes.
#[derive(Default)]
pub(crate) struct Streams {
    /// The bytes that it may still write.
    allowance: Option<usize>,
    sent: Option<Stream>,
    received: Option<Stream>,
}

impl Streams {
    /// For an endpoint that starts by sending to its peer's inbox.
    pub(crate) fn sending() -> Self {
        Self { allowance: Some(ALLOWANCE), ..Self::default() }
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.allowance.is_some()
    }

    pub(crate) fn stop_sending(&mut self) {
        self.allowance = None;
    }

    pub(crate) fn has_sent(&self) -> bool {
        self.sent.is_some()
    }

    pub(crate) fn has_received(&self) -> bool {
        self.received.is_some()
    }

    pub(crate) fn note_arrival(&mut self, entry: &Entry) {
        self.received = Some(entry.stream);
    }
}

/// An entry that has been checked.
pub(crate) struct Entry {
    pub(crate) sender: u32,
    stream: Stream,
    line: u32,
    len: usize,
}

/// What had come to the inbox.
pub(crate) struct Arrivals {
    /// Oldest first.
    pub(crate) entries: Vec<Entry>,
    /// A connection request waits in the listener.
    pub(crate) has_request: bool,
}

pub(crate) struct Inboxes {
    segment: HostSegment,
    rank: u32,
    /// The offsets that are left of the page that was taken last.
    free: Range<usize>,
}

impl Inboxes {
    pub(crate) fn new(segment: HostSegment, rank: u32) -> rustix::io::Result<Self> {
        segment.claim(rank).map(|()| Self { segment, rank, free: 0..0 })
    }

    /// Room for the payload of an endpoint's next frame, or `None` if that needs a ring.
    pub(crate) fn reserve(&mut self, streams: &Streams, len: usize) -> Option<*mut u8> {
        let bytes = entry_len(len);
        streams.allowance?.checked_sub(bytes)?;
        if self.free.len() < bytes {
            self.free = self.segment.take_page()?;
        }
        Some(self.segment.lines(self.free.start, bytes)?.wrapping_add(PAYLOAD_AT))
    }

    /// Sends the reserved frame to `peer`, and calls `wake` if that sleeps.
    pub(crate) fn commit(
        &mut self,
        (peer, streams): (u32, &mut Streams),
        header: &Header,
        len: usize,
        wake: impl FnOnce(),
    ) {
        let (bytes, line) = (entry_len(len), (self.free.start / LINE) as u32);
        let start = self.segment.lines(self.free.start, bytes).expect("it was reserved");
        // SAFETY: the entry is mapped, and no peer knows of it yet.
        unsafe { start.add(size_of::<Prefix>()).cast::<Header>().write(*header) };
        self.free.start += bytes;
        streams.allowance = streams.allowance.map(|allowance| allowance - bytes);

        let prefix = self.prefix(line).expect("it was reserved");
        prefix.stream.store(streams.sent.get_or_insert(Stream(line)).0, Relaxed);
        prefix.sender.store(self.rank, Relaxed);
        prefix.len.store(len as u32, Relaxed);
        let linked = |word: u64| word & !LATEST | u64::from(line);
        let inbox = self.segment.inbox(peer);
        let (Ok(old) | Err(old)) = inbox.fetch_update(Release, Relaxed, |word| {
            prefix.earlier.store(word as u32, Relaxed);
            Some(linked(word))
        });
        if old & SLEEPS != 0 {
            // The flag falls last: if this process is killed, the next sender wakes the peer.
            wake();
            let _ = inbox.compare_exchange(linked(old), linked(old) & !SLEEPS, Relaxed, Relaxed);
        }
    }

    /// Tells `peer` of a connection request, which it would otherwise find at a thorough poll.
    pub(crate) fn announce_request(&self, peer: u32) {
        self.segment.inbox(peer).fetch_or(HAS_REQUEST, Release);
    }

    #[inline]
    pub(crate) fn has_arrivals(&self) -> bool {
        self.own().load(Relaxed) & !SLEEPS != 0
    }

    /// Asks to be woken by the next entry. Look again afterwards.
    pub(crate) fn request_wakeup(&self) {
        self.own().fetch_or(SLEEPS, Relaxed);
    }

    /// Empties this rank's inbox. An error says what is wrong with it.
    pub(crate) fn take(&self) -> Result<Arrivals, String> {
        let word = self.own().swap(0, Acquire);
        let (mut entries, mut line) = (Vec::new(), word as u32);
        while line != 0 {
            let entry = self.check(line).filter(|_| entries.len() < self.segment.line_count());
            let (entry, earlier) = entry
                .ok_or_else(|| format!("its inbox holds an impossible entry at line {line}"))?;
            entries.push(entry);
            line = earlier;
        }
        entries.reverse();
        Ok(Arrivals { entries, has_request: word & HAS_REQUEST != 0 })
    }

    /// The frame of an entry.
    pub(crate) fn frame(&self, entry: &Entry) -> Option<Fragment<'_>> {
        let start = self.segment.lines(entry.line as usize * LINE, entry_len(entry.len))?;
        // SAFETY: the entry is mapped and is not written again, and a header has no alignment.
        Some(unsafe {
            let header = &*start.add(size_of::<Prefix>()).cast::<Header>();
            Fragment::new(header, slice::from_raw_parts(start.add(PAYLOAD_AT), entry.len))
        })
    }

    /// Tells the sender of an entry that it has not been delivered, and nor will those that follow.
    pub(crate) fn refuse(&self, entry: &Entry) {
        self.mark(Some(entry.stream), CLOSED_BY_RECEIVER);
    }

    /// Whether this side has closed the stream of an entry.
    pub(crate) fn is_refused(&self, entry: &Entry) -> bool {
        self.closed(entry.stream) & CLOSED_BY_RECEIVER != 0
    }

    /// Tells an endpoint's peer that this side has disconnected.
    pub(crate) fn close(&self, streams: &Streams) {
        self.mark(streams.sent, CLOSED_BY_SENDER);
        self.mark(streams.received, CLOSED_BY_RECEIVER);
    }

    pub(crate) fn is_closed(&self, streams: &Streams) -> bool {
        [streams.sent, streams.received].into_iter().flatten().any(|it| self.closed(it) != 0)
    }

    /// The entry at `line` and the line of the one before, if its numbers are possible.
    fn check(&self, line: u32) -> Option<(Entry, u32)> {
        let prefix = self.prefix(line)?;
        let (stream, len) = (prefix.stream.load(Relaxed), prefix.len.load(Relaxed) as usize);
        self.prefix(stream).filter(|_| entry_len(len) <= ALLOWANCE)?;
        self.segment.lines(line as usize * LINE, entry_len(len))?;
        let entry =
            Entry { sender: prefix.sender.load(Relaxed), stream: Stream(stream), line, len };
        Some((entry, prefix.earlier.load(Relaxed)))
    }

    fn closed(&self, stream: Stream) -> u32 {
        self.prefix(stream.0).map_or(0, |first| first.closed.load(Acquire))
    }

    fn mark(&self, stream: Option<Stream>, closed: u32) {
        if let Some(first) = stream.and_then(|stream| self.prefix(stream.0)) {
            first.closed.fetch_or(closed, Release);
        }
    }

    fn prefix(&self, line: u32) -> Option<&Prefix> {
        let start = self.segment.lines(line as usize * LINE, LINE)?;
        // SAFETY: the line is mapped and aligned, and a prefix is all atomic.
        Some(unsafe { &*start.cast() })
    }

    #[inline]
    fn own(&self) -> &AtomicU64 {
        self.segment.inbox(self.rank)
    }
}

/// An inbox's word, and then the prefix of each line of a page. What is delivered must be readable.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    let Some((word, prefixes)) = data.split_first_chunk() else { return };
    let segment = HostSegment::create("weft-host", 1, std::num::NonZeroU64::MIN).unwrap();
    let offsets = segment.take_page().unwrap().step_by(LINE);
    for (offset, prefix) in offsets.zip(prefixes.chunks(size_of::<Prefix>())) {
        // SAFETY: the line is mapped, and longer than a prefix.
        unsafe { segment.lines(offset, LINE).unwrap().copy_from(prefix.as_ptr(), prefix.len()) };
    }
    let inboxes = Inboxes::new(segment, 0).unwrap();
    inboxes.own().store(u64::from_le_bytes(*word), Relaxed);
    for entry in inboxes.take().into_iter().flat_map(|arrivals| arrivals.entries) {
        std::hint::black_box(inboxes.frame(&entry).map(|it| it.payload().last().copied()));
        inboxes.refuse(&entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{address::Address, discovery};
    use std::sync::atomic::AtomicBool;

    /// The inboxes of each rank of a job of its own.
    fn job(ranks: u32) -> Vec<Inboxes> {
        let address = Address::fresh().unwrap();
        let (user, id) = (address.user, address.id());
        let find = |_| discovery::find_or_create(user, id.get() as u32, ranks, id).unwrap();
        let found: Vec<_> = (0..ranks).map(find).collect();
        (0..).zip(found).map(|(rank, (segment, _))| Inboxes::new(segment, rank).unwrap()).collect()
    }

    /// Sends to rank 0. Gives whether that was woken, or `None` if the frame needs a ring.
    fn send(from: &mut Inboxes, streams: &mut Streams, payload: &[u8]) -> Option<bool> {
        let (room, mut woke) = (from.reserve(streams, payload.len())?, false);
        // SAFETY: the room has that length.
        unsafe { room.copy_from(payload.as_ptr(), payload.len()) };
        from.commit((0, streams), &Header::default(), payload.len(), || woke = true);
        Some(woke)
    }

    fn receive(at: &Inboxes) -> Vec<(u32, Vec<u8>)> {
        let read = |entry: &Entry| (entry.sender, at.frame(entry).unwrap().payload().to_vec());
        at.take().unwrap().entries.iter().map(read).collect()
    }

    #[test]
    fn the_frames_of_racing_senders_arrive_once_and_in_order_up_to_the_allowance() {
        let mut ranks = job(32);
        let (receiver, senders) = ranks.split_first_mut().unwrap();
        let (mut next, go) = ([0; 32], AtomicBool::new(false));
        let each = ALLOWANCE / LINE;
        std::thread::scope(|scope| {
            for sender in senders {
                scope.spawn(|| {
                    while !go.load(Relaxed) {
                        std::thread::yield_now();
                    }
                    let mut streams = Streams::sending();
                    let sent = (0..).map_while(|byte| send(sender, &mut streams, &[byte; 8]));
                    assert_eq!(sent.count(), each);
                });
            }
            go.store(true, Relaxed);
            while next[1..].iter().any(|&count| usize::from(count) < each) {
                for (sender, payload) in receive(receiver) {
                    assert_eq!(payload, [next[sender as usize]; 8]);
                    next[sender as usize] += 1;
                }
            }
        });
        assert!(!ranks[0].has_arrivals());
    }

    #[test]
    fn a_sender_that_stops_halfway_keeps_no_other_from_waking_the_receiver() {
        let [receiver, mut early, mut late, mut whole] = job(4).try_into().ok().unwrap();
        receiver.request_wakeup();
        early.reserve(&Streams::sending(), 8).unwrap();
        late.reserve(&Streams::sending(), 0).unwrap();
        let stop = || std::panic::resume_unwind(Box::new(()));
        let commit = || late.commit((0, &mut Streams::sending()), &Header::default(), 0, stop);
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(commit)).is_err());

        let mut streams = Streams::sending();
        let woke = [b"a", b"b"].map(|payload| send(&mut whole, &mut streams, payload));
        assert_eq!(woke, [Some(true), Some(false)]);
        assert_eq!(receive(&receiver), [(2, vec![]), (3, b"a".to_vec()), (3, b"b".to_vec())]);
    }

    #[test]
    fn a_stream_that_its_receiver_has_closed_stays_refused_and_its_sender_knows() {
        let [receiver, mut sender] = job(2).try_into().ok().unwrap();
        let (mut theirs, mut ours) = (Streams::sending(), Streams::default());
        send(&mut sender, &mut theirs, b"first").unwrap();
        ours.note_arrival(&receiver.take().unwrap().entries[0]);
        assert!(!sender.is_closed(&theirs));
        receiver.close(&ours);
        send(&mut sender, &mut theirs, b"late").unwrap();
        assert!(receiver.is_refused(&receiver.take().unwrap().entries[0]));
        assert!(sender.is_closed(&theirs));
    }

    #[test]
    fn an_impossible_length_or_link_is_an_error() {
        let damages: [fn(&Prefix, u32); 5] = [
            |prefix, _| prefix.len.store(ALLOWANCE as u32, Relaxed),
            |prefix, _| prefix.stream.store(0, Relaxed),
            |prefix, _| prefix.earlier.store(1, Relaxed),
            |prefix, _| prefix.earlier.store(u32::MAX, Relaxed),
            |prefix, itself| prefix.earlier.store(itself, Relaxed),
        ];
        for damage in damages {
            let [receiver, mut sender] = job(2).try_into().ok().unwrap();
            send(&mut sender, &mut Streams::sending(), b"x").unwrap();
            let line = receiver.own().load(Relaxed) as u32;
            damage(sender.prefix(line).unwrap(), line);
            assert!(receiver.take().is_err_and(|cause| cause.contains("impossible")));
        }
    }

    #[test]
    fn an_inbox_has_one_owner_and_a_full_segment_gives_no_room() {
        let [first, mut second] = job(2).try_into().ok().unwrap();
        assert!(first.segment.claim(1).is_err());
        while first.segment.take_page().is_some() {}
        assert_eq!(send(&mut second, &mut Streams::sending(), b"x"), None);
    }
}
