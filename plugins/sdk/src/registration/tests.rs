use super::*;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use std::{cell::Cell, ffi::c_void, ptr::null_mut, rc::Rc, sync::Mutex};
use weft_abi::raw::ACCESS_REMOTE_READ;

const LEN: usize = 1 << 20;
const WRITABLE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Another test's unmapping would make the cache step aside.
static ALONE: Mutex<()> = Mutex::new(());

/// Counts the registrations that were made, and those that live.
struct Trial {
    cache: RegistrationCache<Rc<()>>,
    made: Cell<usize>,
    live: Rc<()>,
}

impl Trial {
    fn new(budget: usize) -> Self {
        Self { cache: RegistrationCache::new(budget), made: Cell::new(0), live: Rc::new(()) }
    }

    /// Whether a use of the memory had to register it.
    fn registers(&mut self, start: *mut c_void, len: usize) -> bool {
        let before = self.made.get();
        let handle =
            self.cache.acquire(start.addr()..start.addr() + len, ACCESS_REMOTE_READ, |_| {
                self.made.set(self.made.get() + 1);
                Ok::<_, ()>(self.live.clone())
            });
        self.cache.release(handle.unwrap());
        self.made.get() > before
    }

    fn pinned(&self) -> usize {
        Rc::strong_count(&self.live) - 1
    }
}

fn map(at: *mut c_void, len: usize, flags: MapFlags) -> *mut c_void {
    // SAFETY: a fixed mapping replaces only one of the test's own.
    unsafe { mm::mmap_anonymous(at, len, WRITABLE, flags) }.unwrap()
}

#[test]
fn a_buffer_is_registered_once_until_its_pages_change() {
    let (_alone, mut trial) = (ALONE.lock(), Trial::new(8 * LEN));
    let buffer = map(null_mut(), LEN, MapFlags::PRIVATE);
    let map_again = || _ = map(buffer, LEN, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: the pages are this test's own, and nothing refers to them.
    let changes: [&dyn Fn(); 4] = unsafe {
        [
            &map_again,
            &|| mm::madvise(buffer.byte_add(LEN / 2), 4096, Advice::LinuxDontNeed).unwrap(),
            &|| mm::madvise(buffer, LEN, Advice::LinuxFree).unwrap(),
            &|| {
                let elsewhere = map(null_mut(), LEN, MapFlags::PRIVATE);
                mm::mremap_fixed(
                    buffer,
                    LEN,
                    LEN,
                    MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP,
                    elsewhere,
                )
                .unwrap();
            },
        ]
    };
    assert!(trial.registers(buffer, LEN));
    for change in changes {
        assert!((0..1000).all(|round| !trial.registers(buffer, LEN - round)));
        change();
        assert!(trial.registers(buffer, LEN));
        assert_eq!(trial.pinned(), 1);
    }
}

#[test]
fn more_changes_than_the_ring_holds_lose_none() {
    let (_alone, mut trial) = (ALONE.lock(), Trial::new(8 * LEN));
    let [first, second] = [(); 2].map(|()| map(null_mut(), LEN, MapFlags::PRIVATE));
    assert!(trial.registers(first, LEN) && trial.registers(second, LEN));
    for buffer in [first].into_iter().chain([second; 3000]) {
        // SAFETY: the pages are this test's own.
        unsafe { mm::madvise(buffer, 4096, Advice::LinuxDontNeed) }.unwrap();
    }
    assert!(trial.registers(first, LEN));
}

#[test]
fn a_mapping_with_a_cached_part_can_still_be_moved_whole() {
    let (_alone, mut trial) = (ALONE.lock(), Trial::new(8 * LEN));
    let buffer = map(null_mut(), 3 * LEN, MapFlags::PRIVATE);
    let middle = buffer.wrapping_byte_add(LEN);
    assert!(trial.registers(middle, LEN) && !trial.registers(middle, LEN));
    // SAFETY: the pages are this test's own.
    unsafe { mm::mremap(buffer, 3 * LEN, 64 * LEN, MremapFlags::MAYMOVE) }.unwrap();
}

#[test]
fn shared_memory_is_registered_for_each_use() {
    let (_alone, mut trial) = (ALONE.lock(), Trial::new(8 * LEN));
    let buffer = map(null_mut(), LEN, MapFlags::SHARED);
    assert!(trial.registers(buffer, LEN) && trial.registers(buffer, LEN));
    assert_eq!(trial.pinned(), 0);
}

#[test]
fn the_least_recently_used_goes_when_the_budget_is_spent() {
    let (_alone, mut trial) = (ALONE.lock(), Trial::new(2 * LEN));
    let [a, b, c] = [(); 3].map(|()| map(null_mut(), LEN, MapFlags::PRIVATE));
    let registered = [a, b, a, c, a, b].map(|buffer| trial.registers(buffer, LEN));
    assert_eq!((registered, trial.pinned()), ([true, true, false, true, false, true], 2));
}
