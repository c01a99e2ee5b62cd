//! The parts together, in one process, on real shared memory and sockets.

use crate::{
    address::Address,
    buffer_cache::{BufferCache, LastWriter},
    doorbell::socket,
    frame::{BlockDescriptor, MAX_FRAGMENT, MAX_INLINE, Owner, PAYLOAD_AT},
    heap::Heap,
    listener::{self, Hello, Listener},
    memory::{File, PeerHeap},
    poll_set::PollSet,
    poller::Poller,
    pool::Pool,
    recv_queue::RecvQueue,
    region::Regions,
    ring::{Consumer, LINE, Producer},
    segment::{SMALLEST_SEGMENT, Segment},
    send_queue::SendQueue,
};
use rustix::{fd::AsFd, fs, io::Errno, net};
use std::ptr::NonNull;
use weft_sdk::{Fragment, Header, raw};

fn pool(size: usize) -> Pool {
    Pool::new(Heap::new().unwrap(), size)
}

const BLOCK: usize = crate::pool::block_len(1);

/// One rank's end of a pair.
struct End {
    send_queue: SendQueue,
    recv_queue: RecvQueue,
    buffers: BufferCache,
}

fn link(pools: [&Pool; 2], peer: u32, size: usize) -> [End; 2] {
    let rings = [(); 2].map(|()| Segment::create(size).unwrap());
    [0, 1].map(|side| {
        let segment = |side: usize| Segment::map(&rings[side].1).unwrap();
        let mut buffers = BufferCache::default();
        buffers.attach(PeerHeap::open(pools[1 - side].file()).unwrap());
        let recv_queue = RecvQueue::new(Consumer::new(segment(1 - side)), peer);
        End { send_queue: SendQueue::new(segment(side)), recv_queue, buffers }
    })
}

/// Gives the last writer of the room that it got.
fn send(end: &mut End, pool: &mut Pool, payload: &[u8], bulk: bool) -> Option<LastWriter> {
    let (room, last_writer) = if payload.len() <= MAX_INLINE {
        (end.send_queue.reserve_inline(payload.len(), bulk)?, LastWriter::Unknown)
    } else {
        let room =
            end.send_queue.reserve_block(pool, &mut end.buffers, payload.len(), bulk).unwrap()?;
        (room.data, room.last_writer)
    };
    // SAFETY: the room has that length.
    unsafe { room.copy_from(payload.as_ptr(), payload.len()) };
    end.send_queue.commit(&Header::default(), payload.len());
    Some(last_writer)
}

fn receive(recv_queue: &mut RecvQueue, buffers: &mut BufferCache) -> Result<Vec<Vec<u8>>, String> {
    let mut payloads = Vec::new();
    let mut keep =
        |frames: &[Fragment<'_>]| payloads.extend(frames.iter().map(|it| it.payload().to_vec()));
    while recv_queue.ring().peek().is_some() {
        let inline = recv_queue.read_inline(&mut keep);
        if !inline {
            recv_queue.read_indirect(buffers, &mut keep)?;
        }
        let _ = recv_queue.release(!inline);
    }
    Ok(payloads)
}

impl End {
    fn receive(&mut self) -> Vec<Vec<u8>> {
        receive(&mut self.recv_queue, &mut self.buffers).unwrap()
    }
}

fn memory_of(pool: &Pool) -> usize {
    fs::fstat(pool.file()).unwrap().st_blocks as usize * 512
}

#[test]
fn answers_go_in_the_blocks_that_were_just_read() {
    let mut pools = [pool(8 << 20), pool(8 << 20)];
    let mut ends = link([&pools[0], &pools[1]], 1, SMALLEST_SEGMENT);
    for turn in 0..60 {
        for _ in 0..8 {
            let payload = vec![turn as u8; MAX_FRAGMENT];
            let last_writer = send(&mut ends[turn % 2], &mut pools[turn % 2], &payload, false);
            assert!(turn < 40 || last_writer == Some(LastWriter::Peer), "turn {turn}");
            assert_eq!(ends[1 - turn % 2].receive(), [payload]);
        }
    }
    assert!(memory_of(&pools[0]) + memory_of(&pools[1]) <= 20 * (BLOCK + 4096));
}

#[test]
fn no_block_is_written_while_a_frame_needs_it_and_none_is_lost() {
    // Rank 0 shares its pool between two peers, and both of each pair send, read and give back.
    let mut pools = [(); 3].map(|()| pool(16 * MAX_FRAGMENT));
    let mut pairs = [1, 2].map(|peer| link([&pools[0], &pools[peer]], 1, SMALLEST_SEGMENT));
    let mut unread: [[Vec<Vec<u8>>; 2]; 2] = Default::default();
    let mut random = 1u64;
    for step in 0..30_000 {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let [pair, side, action, ..] = (random >> 32).to_le_bytes().map(usize::from);
        let (pair, side) = (pair % 2, side % 2);
        let (end, pool) = (&mut pairs[pair][side], &mut pools[side * (pair + 1)]);
        match action % 8 {
            0 => end.send_queue.release_idle_blocks(pool, &mut end.buffers),
            1..=3 => assert!(end.receive() == std::mem::take(&mut unread[pair][side])),
            _ => {
                let payload = vec![step as u8; [3000, 5000][action / 8 % 2]];
                match send(end, pool, &payload, step % 3 == 0) {
                    Some(_) => unread[pair][1 - side].push(payload),
                    None => assert!(!unread[pair][1 - side].is_empty(), "it waits for nothing"),
                }
            }
        }
    }
    pairs.iter_mut().flatten().for_each(|end| _ = end.receive());
    for (pair, side) in [(0, 0), (0, 1), (1, 0), (1, 1)].repeat(2) {
        let end = &mut pairs[pair][side];
        end.send_queue.release_idle_blocks(&mut pools[side * (pair + 1)], &mut end.buffers);
    }
    assert_eq!(pools.map(|pool| pool.lent()), [0; 3]);
}

#[test]
fn payloads_that_look_like_the_next_stamps_pass_unchanged() {
    let mut pool = pool(8 * BLOCK);
    let [mut from, mut to] = link([&pool; 2], 1, SMALLEST_SEGMENT);
    let capacity = from.send_queue.ring().segment().capacity() as u64;
    for step in 0..20_000 {
        let len = step * 7919 % [33, 33, 33, 200, MAX_INLINE + 2, 33, MAX_FRAGMENT + 1][step % 7];
        let next_lap = from.send_queue.ring().position() / capacity * 4 + 5;
        let payload: Vec<_> = next_lap.to_ne_bytes().into_iter().cycle().take(len).collect();
        assert!(send(&mut from, &mut pool, &payload, step % 5 == 0).is_some(), "it has room");
        assert_eq!(to.receive(), [payload]);
    }
}

#[test]
fn bulk_frames_leave_room_for_control_frames() {
    for len in [0, MAX_INLINE, MAX_FRAGMENT] {
        let mut pool = pool(128 * BLOCK);
        let [mut end, _] = link([&pool; 2], 1, 32 << 10);
        while send(&mut end, &mut pool, &vec![0; len], true).is_some() {}
        assert!(send(&mut end, &mut pool, &vec![0; len], false).is_some());
    }
}

#[test]
fn stalled_receivers_do_not_starve_one_that_reads() {
    let (mut pool, payload) = (pool(8 * MAX_FRAGMENT), vec![7; MAX_FRAGMENT]);
    let mut links: Vec<_> = (0..20).map(|peer| link([&pool; 2], peer, SMALLEST_SEGMENT)).collect();
    let [mut from, mut to] = links.remove(0);
    for [stalled, _] in &mut links {
        while send(stalled, &mut pool, &payload, false).is_some() {}
    }
    for _ in 0..100 {
        assert!(send(&mut from, &mut pool, &payload, true).is_some());
        assert_eq!(to.receive(), [&payload[..]]);
    }
    let used = memory_of(&pool);
    assert!(used <= (8 + 20) * (BLOCK + 4096), "the pool took {used} bytes");
}

#[test]
fn an_impossible_length_or_offset_is_an_error() {
    for (len, offset, owner, named) in [
        (MAX_FRAGMENT + 1, 0, Owner::Sender, "length"),
        (4096, u64::MAX - 7, Owner::Sender, "offset"),
        (4096, 1 << 42, Owner::Sender, "offset"),
        (4096, 1, Owner::Sender, "offset"),
        // The receiver has lent no such block.
        (4096, 0, Owner::Receiver, "offset"),
    ] {
        let [from, mut to] = link([&pool(0); 2], 1, SMALLEST_SEGMENT);
        let descriptor = BlockDescriptor::new(owner, offset, 1);
        let mut ring = Producer::new(from.send_queue.ring().segment().clone());
        // SAFETY: the descriptor is inside the first line.
        unsafe {
            ring.segment().line(0).add(PAYLOAD_AT).cast::<BlockDescriptor>().write(descriptor)
        };
        let _ = ring.publish(LINE, len as u32);
        assert!(receive(&mut to.recv_queue, &mut to.buffers).unwrap_err().contains(named));
    }
}

#[test]
fn a_segment_that_could_shrink_or_is_too_short_is_refused() {
    let unsealed = fs::memfd_create("unsealed", fs::MemfdFlags::CLOEXEC).unwrap();
    assert!(File::adopt(unsealed).is_err());
    assert!(Segment::map(&File::create("short", 4096).unwrap()).is_err());
}

#[test]
fn idle_rings_are_not_polled_on_every_call_and_are_still_heard() {
    let (mut pool, mut set, mut senders) = (pool(0), PollSet::default(), Vec::new());
    for peer in 0..255 {
        let [from, to] = link([&pool; 2], peer, SMALLEST_SEGMENT);
        senders.push(from);
        set.insert(to.recv_queue);
    }
    let mut heard_at_once = 0;
    for (peer, sender) in (0..).zip(&mut senders) {
        (0..2).for_each(|_| set.demote_idle());
        assert!(send(sender, &mut pool, b"x", false).is_some());
        heard_at_once += usize::from(set.next_ready(0).is_some());
        (0..128).for_each(|_| set.sample_cold());
        let ready = set.next_ready(0).expect("its turn has come");
        assert_eq!(set[ready].peer(), peer);
        receive(&mut set[ready], &mut BufferCache::default()).unwrap();
    }
    assert!(heard_at_once <= 8, "{heard_at_once} idle rings were hot");
}

#[test]
fn a_region_admits_only_its_own_range_while_it_is_registered() {
    let (read, mut regions) = (raw::ACCESS_REMOTE_READ, Regions::default());
    let memory = NonNull::slice_from_raw_parts(NonNull::new(1000 as *mut u8).unwrap(), 100);
    let key = regions.insert(1, read, memory);
    assert!(key.admits(1, read, 1040, 60));
    for (address, len) in [(999, 1), (1040, 61), (1001, u64::MAX)] {
        assert!(!key.admits(1, read, address, len));
    }
    assert!(!key.admits(1, raw::ACCESS_REMOTE_WRITE, 1000, 1));
    assert!(!key.admits(2, read, 1000, 1));
    regions.remove(key.handle());
    let next = regions.insert(1, read, memory);
    regions.remove(key.handle());
    assert!(regions.get(key.handle()).is_none() && regions.get(next.handle()).is_some());
}

#[test]
fn a_connection_request_gets_past_silent_and_garbled_callers_and_only_to_its_process() {
    let address = Address::fresh().unwrap();
    let mut listener = Listener::open(&address, Poller::new().unwrap()).unwrap();
    let call = |index: usize| {
        let caller = socket(net::SocketType::SEQPACKET).unwrap();
        net::connect(&caller, &address.socket().unwrap()).unwrap();
        if index.is_multiple_of(3) {
            net::send(&caller, &vec![1; index], net::SendFlags::empty()).unwrap();
        }
        caller
    };
    let callers: Vec<_> = (0..100).map(call).collect();
    let file = File::create("any", 1).unwrap();
    let mut other = address;
    other.pid += 1;
    assert_eq!(
        listener::send_request(&other, Hello::new(6, false), [file.as_fd(); 2]),
        Err(Errno::PERM)
    );
    listener::send_request(&address, Hello::new(7, false), [file.as_fd(); 2]).unwrap();

    let request = listener.next().unwrap().unwrap();
    assert_eq!((request.rank, request.pid), (7, address.pid));
    assert!(listener.next().unwrap().is_none());
    let is_kept = |caller: &&_| net::send(caller, b"?", net::SendFlags::NOSIGNAL).is_ok();
    assert!(callers.iter().filter(is_kept).count() <= 16);
}

#[test]
fn blocks_that_a_closed_endpoint_left_unread_return_once_the_peer_has_closed_too() {
    let (mut ours, theirs) = (pool(8 << 20), pool(8 << 20));
    let mut close_over_a_frame = |byte: u8| {
        let [mut end, other] = link([&ours, &theirs], 1, SMALLEST_SEGMENT);
        send(&mut end, &mut ours, &[byte; MAX_FRAGMENT], false).unwrap();
        end.send_queue.close(&mut ours, end.buffers, std::process::id());
        other
    };
    let mut slow = close_over_a_frame(0);
    (1..100).for_each(|byte| close_over_a_frame(byte).recv_queue.ring().segment().close());
    assert_eq!(slow.receive(), [[0; MAX_FRAGMENT]]);
    assert!(memory_of(&ours) <= 3 * (BLOCK + 4096));
}
