//! The cache of registrations on a card, for a user with no privilege.

use crate::verbs::{live_counter, one_card};
use rustix::{
    mm::{self, Advice, MapFlags, MremapFlags, ProtFlags},
    process::geteuid,
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_keep_capabilities},
};
use std::{cell::Cell, ffi::c_void, fs::File, io::Read, ptr::null_mut, slice};
use weft_pml::{Rank, Tag, Weft};
use weft_tests::{Job, assert_payload, payload};

const LEN: usize = 32 << 10;
const NOBODY: u32 = 65534;

/// It keeps the right to read any file, since the plugins may be in someone's private folder.
fn become_nobody() {
    set_keep_capabilities(true).unwrap();
    // SAFETY: they change only this process's ids.
    assert_eq!(unsafe { (libc::setgid(NOBODY), libc::setuid(NOBODY)) }, (0, 0));
    let (kept, inheritable) = (CapabilitySet::DAC_READ_SEARCH, CapabilitySet::empty());
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })
        .unwrap();
}

fn as_an_ordinary_user(body: impl FnOnce(&Weft)) {
    let job = Job::new(2).only(&["verbs", "ofi-verbs"]);
    let job =
        job.set("transport.verbs.zero_copy_min=32KiB").set("transport.ofi.zero_copy_min=32KiB");
    // Each card has a cache of its own.
    for outcome in job.set(&one_card()).launch(|| {
        if geteuid().is_root() {
            become_nobody();
        }
        let weft = Weft::init().unwrap();
        body(&weft);
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(2);
    }
}

fn map(at: *mut c_void) -> *mut c_void {
    let flags = if at.is_null() { MapFlags::PRIVATE } else { MapFlags::PRIVATE | MapFlags::FIXED };
    // SAFETY: a fixed mapping replaces only one of the test's own.
    unsafe { mm::mmap_anonymous(at, LEN, ProtFlags::READ | ProtFlags::WRITE, flags) }.unwrap()
}

/// Moves fresh bytes between the two ranks' buffers. A stale registration on either side shows.
fn pass_through(weft: &Weft, start: *mut c_void, seed: u64) {
    // SAFETY: the test has mapped that much there, and nothing else refers to it.
    let buffer = unsafe { slice::from_raw_parts_mut(start.cast::<u8>(), LEN) };
    if weft.rank() == Rank(0) {
        buffer.copy_from_slice(&payload(seed, LEN));
        weft.world().send(buffer, Rank(1), Tag(0)).unwrap();
    } else {
        weft.world().recv(buffer, Rank(0), Tag(0)).unwrap();
        assert_payload(seed, buffer);
    }
}

#[test]
fn a_thousand_sends_from_one_buffer_register_it_once() {
    as_an_ordinary_user(|weft| {
        let buffer = map(null_mut());
        (0..1000).for_each(|seed| pass_through(weft, buffer, seed));
        assert_eq!(live_counter(weft, "registrations"), 1);
        let reads = live_counter(weft, "rdma_reads") + live_counter(weft, "rma_reads");
        assert_eq!(reads, 1000 * u64::from(weft.rank().0));
    });
}

#[test]
fn no_registration_is_stale_after_its_pages_have_changed() {
    as_an_ordinary_user(|weft| {
        let seeds = Cell::new(0);
        let pass = |buffer| pass_through(weft, buffer, seeds.replace(seeds.get() + 1));
        let across = |buffer, change: &dyn Fn()| {
            pass(buffer);
            let registrations = live_counter(weft, "registrations");
            pass(buffer);
            assert_eq!(live_counter(weft, "registrations"), registrations, "it was not cached");
            change();
            pass(buffer);
        };
        let buffer = map(null_mut());
        // SAFETY: the pages are the test's own, and no slice of them is alive. The child only exits.
        unsafe {
            across(buffer, &|| _ = (mm::munmap(buffer, LEN).unwrap(), map(buffer)));
            across(buffer, &|| {
                mm::mremap_fixed(buffer, LEN, LEN, MremapFlags::MAYMOVE, map(null_mut())).unwrap();
                map(buffer);
            });
            across(buffer, &|| {
                mm::madvise(buffer, LEN, Advice::LinuxDontNeed).unwrap();
                // The kernel itself is the first to touch the missing pages.
                let room = slice::from_raw_parts_mut(buffer.cast(), LEN);
                File::open("/dev/urandom").unwrap().read_exact(room).unwrap();
            });
            let child = Cell::new(0);
            across(buffer, &|| {
                child.set(libc::fork());
                while child.get() == 0 {
                    libc::pause();
                }
            });
            libc::kill(child.get(), libc::SIGKILL);
            let top = libc::sbrk(2 * LEN as isize);
            across(top.byte_add(LEN), &|| {
                libc::sbrk(-2 * LEN as isize);
                assert_eq!(libc::sbrk(2 * LEN as isize), top);
            });
        }
    });
}
