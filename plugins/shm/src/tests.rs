//! The parts together, in one process, on real shared memory and sockets.

use crate::{
    address::Address,
    doorbell::socket,
    frame::{MAX_FRAGMENT, MAX_INLINE, PAYLOAD_AT},
    heap::Heap,
    inlet::Inlet,
    lines::{Lines, SMALLEST_SEGMENT},
    mailbox::{self, Mailbox},
    memory::{File, Window},
    outlet::Outlet,
    poll_set::PollSet,
    pool::{CHUNK, Pool},
    region::{Key, Place, Regions},
    ring::{Consumer, LINE},
};
use rustix::{event::epoll, fd::AsFd, fs, io::Errno, net};
use weft_abi::{Fragment, Header, raw};

fn pool(size: usize) -> Pool {
    Pool::new(Heap::new().unwrap(), size)
}

fn link(pool: &Pool, peer: u32, size: usize) -> (Outlet, Inlet) {
    let (lines, file) = Lines::create(size).unwrap();
    let ring = Consumer::new(Lines::map(&file).unwrap());
    let window = Window::open(pool.heap.file()).unwrap();
    (Outlet::new(lines), Inlet { ring, window, peer, frames: 0, frames_seen: 0 })
}

fn send(outlet: &mut Outlet, pool: &mut Pool, payload: &[u8], bulk: bool) -> bool {
    let Some(room) = outlet.reserve(pool, payload.len(), bulk).unwrap() else { return false };
    // SAFETY: the room has that length.
    unsafe { room.copy_from(payload.as_ptr(), payload.len()) };
    outlet.commit(&Header::default(), payload.len());
    true
}

fn receive(inlet: &mut Inlet) -> Result<Vec<Vec<u8>>, String> {
    let mut payloads = Vec::new();
    let mut keep =
        |frames: &[Fragment<'_>]| payloads.extend(frames.iter().map(|it| it.payload().to_vec()));
    while inlet.ring.peek().is_some() {
        let inline = inlet.read_inline(&mut keep);
        if !inline {
            inlet.read_indirect(&mut keep)?;
        }
        let _ = inlet.ring.release(!inline);
    }
    Ok(payloads)
}

#[test]
fn payloads_that_look_like_the_next_stamps_pass_unchanged() {
    let mut pool = pool(4 * CHUNK);
    let (mut outlet, mut inlet) = link(&pool, 1, SMALLEST_SEGMENT);
    let capacity = outlet.ring.lines().capacity() as u64;
    for step in 0..20_000 {
        let len = step * 7919 % [33, 33, 33, 200, MAX_INLINE + 2, 33, MAX_FRAGMENT + 1][step % 7];
        let next_lap = outlet.ring.position() / capacity * 2 + 3;
        let payload: Vec<_> = next_lap.to_ne_bytes().into_iter().cycle().take(len).collect();
        assert!(send(&mut outlet, &mut pool, &payload, step % 5 == 0), "an empty ring has room");
        assert_eq!(receive(&mut inlet).unwrap(), [payload]);
    }
}

#[test]
fn bulk_frames_leave_room_for_control_frames() {
    for len in [0, MAX_INLINE, MAX_FRAGMENT] {
        let mut pool = pool(64 * CHUNK);
        let (mut outlet, _inlet) = link(&pool, 1, 32 << 10);
        while send(&mut outlet, &mut pool, &vec![0; len], true) {}
        assert!(send(&mut outlet, &mut pool, &vec![0; len], false));
    }
}

#[test]
fn stalled_receivers_do_not_starve_one_that_reads() {
    let (mut pool, payload) = (pool(4 * CHUNK), vec![7; MAX_FRAGMENT]);
    let mut links: Vec<_> = (0..20).map(|peer| link(&pool, peer, SMALLEST_SEGMENT)).collect();
    let (mut outlet, mut inlet) = links.remove(0);
    for (stalled, _) in &mut links {
        while send(stalled, &mut pool, &payload, false) {}
    }
    for _ in 0..100 {
        assert!(send(&mut outlet, &mut pool, &payload, true));
        assert_eq!(receive(&mut inlet).unwrap(), [&payload[..]]);
    }
    let used = fs::fstat(pool.heap.file()).unwrap().st_blocks as usize * 512;
    assert!(used <= (4 + 20) * CHUNK, "the pool took {used} bytes");
}

#[test]
fn an_impossible_length_or_offset_is_an_error() {
    for (len, offset, named) in
        [(MAX_FRAGMENT + 1, 0, "length"), (4096, u64::MAX - 8, "offset"), (4096, 1 << 42, "offset")]
    {
        let (mut outlet, mut inlet) = link(&pool(0), 1, SMALLEST_SEGMENT);
        // SAFETY: the word is inside the first line.
        unsafe { outlet.ring.lines().line(0).add(PAYLOAD_AT).cast::<u64>().write(offset) };
        let _ = outlet.ring.publish(LINE, len as u32);
        assert!(receive(&mut inlet).unwrap_err().contains(named));
    }
}

#[test]
fn a_segment_that_could_shrink_or_is_too_short_is_refused() {
    let unsealed = fs::memfd_create("unsealed", fs::MemfdFlags::CLOEXEC).unwrap();
    assert!(File::adopt(unsealed).is_err());
    assert!(Lines::map(&File::create("short", 4096).unwrap()).is_err());
}

#[test]
fn idle_rings_are_not_polled_on_every_call_and_are_still_heard() {
    let (mut pool, mut set, mut outlets) = (pool(0), PollSet::default(), Vec::new());
    for peer in 0..255 {
        let (outlet, inlet) = link(&pool, peer, SMALLEST_SEGMENT);
        outlets.push(outlet);
        set.insert(inlet);
    }
    let mut heard_at_once = 0;
    for (peer, outlet) in (0..).zip(&mut outlets) {
        (0..2).for_each(|_| set.cool_idle());
        assert!(send(outlet, &mut pool, b"x", false));
        heard_at_once += usize::from(set.next_ready(0).is_some());
        (0..128).for_each(|_| set.sample_cold());
        let ready = set.next_ready(0).expect("its turn has come");
        assert_eq!(set.inlets[ready].peer, peer);
        receive(&mut set.inlets[ready]).unwrap();
    }
    assert!(heard_at_once <= 8, "{heard_at_once} idle rings were hot");
}

#[test]
fn released_memory_is_freed_for_all_and_used_again() {
    let mut heap = Heap::new().unwrap();
    let blocks: Vec<_> = (0..5000).map(|_| heap.allocate(100).unwrap()).collect();
    let (odd, even) = (blocks.iter().skip(1).step_by(2), blocks.iter().step_by(2));
    odd.chain(even).for_each(|&block| heap.release(block, 100));
    assert_eq!(fs::fstat(heap.file()).unwrap().st_blocks, 0);
    assert_eq!(heap.allocate(1 << 20), Some(blocks[0]), "free neighbours were joined");
    assert_eq!(heap.allocate(usize::MAX), None);
}

#[test]
fn a_region_admits_only_its_own_range_while_it_is_registered() {
    let (read, mut regions) = (raw::ACCESS_REMOTE_READ, Regions::default());
    let start = Place::new(std::ptr::without_provenance(1000), None);
    let key = regions.insert(Key { handle: 0, start, len: 100, access: read, peer: 1 });
    assert!(key.locate(read, 1040, 60).is_some_and(|place| place.heap_offset().is_none()));
    for (address, len) in [(999, 1), (1040, 61), (1001, u64::MAX)] {
        assert!(key.locate(read, address, len).is_none());
    }
    assert!(key.locate(raw::ACCESS_REMOTE_WRITE, 1000, 1).is_none());
    regions.remove(key.handle);
    let next = regions.insert(key);
    assert!(regions.get(key.handle).is_none() && regions.get(next.handle).is_some());
}

#[test]
fn a_letter_gets_past_silent_and_garbled_callers_and_only_to_its_process() {
    let (address, epoll) =
        (Address::fresh().unwrap(), epoll::create(epoll::CreateFlags::CLOEXEC).unwrap());
    let mut mailbox = Mailbox::open(&address, &epoll).unwrap();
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
    assert_eq!(mailbox::post(&other, 6, [file.as_fd(); 2]), Err(Errno::PERM));
    mailbox::post(&address, 7, [file.as_fd(); 2]).unwrap();

    let letter = mailbox.next(&epoll).unwrap().unwrap();
    assert_eq!((letter.rank, letter.pid), (7, address.pid));
    assert!(mailbox.next(&epoll).unwrap().is_none());
    let is_kept = |caller: &&_| net::send(caller, b"?", net::SendFlags::NOSIGNAL).is_ok();
    assert!(callers.iter().filter(is_kept).count() <= 16);
}
