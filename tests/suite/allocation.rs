//! `raw::allocate`, which is `MPI_Alloc_mem`, behaves as `malloc` does.

use crate::{
    resources::{MIB, all_to_all, lower, memory},
    vendor::over_extras,
};
use rustix::process::{Pid, Resource, WaitOptions, waitpid};
use std::{io::Read, ptr::NonNull, slice};
use weft_pml::{ErrorKind, Weft, raw};
use weft_tests::{Job, scaled, traffic::SIZES};

fn allocate(weft: &Weft, len: usize) -> &'static mut [u8] {
    // SAFETY: it has that length until it is released.
    unsafe { slice::from_raw_parts_mut(raw::allocate(weft, len).unwrap().as_ptr(), len) }
}

fn release(weft: &Weft, memory: &'static mut [u8]) {
    // SAFETY: this was the only reference to it.
    unsafe { raw::release(weft, NonNull::from(memory).cast()) }.unwrap();
}

/// Starts a child that exits with what `body` gives.
fn fork(body: impl FnOnce() -> u8) -> Pid {
    // SAFETY: the callers' children take no lock and allocate nothing.
    match unsafe { libc::fork() } {
        // SAFETY: it has no precondition.
        0 => unsafe { libc::_exit(body().into()) },
        child => Pid::from_raw(child).expect("fork succeeds"),
    }
}

fn exit_status(child: Pid) -> Option<i32> {
    waitpid(Some(child), WaitOptions::empty()).unwrap()?.1.exit_status()
}

#[test]
fn a_forked_child_has_a_copy_of_its_own() {
    Job::new(1).run(|weft| {
        let memory = allocate(weft, MIB);
        memory.fill(7);
        let writer = fork(|| std::mem::replace(std::hint::black_box(&mut memory[0]), 9));
        assert_eq!(exit_status(writer), Some(7));
        assert_eq!(*std::hint::black_box(&memory[0]), 7, "the child's write reached its parent");

        let (mut released, signal) = std::io::pipe().unwrap();
        let reader = fork(|| released.read(&mut [0]).map_or(0, |_| memory[MIB - 1]));
        release(weft, memory);
        rustix::io::write(signal, &[0]).unwrap();
        assert_eq!(exit_status(reader), Some(7), "the parent's release reached its child");
    });
}

#[test]
fn pages_that_are_not_touched_take_no_memory() {
    // Shared memory is charged before any process has mapped it.
    let taken = || {
        let files = std::fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.path());
        let in_memory = files.filter(|file| {
            file.read_link().is_ok_and(|name| name.to_string_lossy().starts_with("/memfd:"))
        });
        let blocks: u64 =
            in_memory.map(|file| rustix::fs::stat(file).unwrap().st_blocks as u64).sum();
        memory("VmRSS:") + blocks as usize * 512
    };
    Job::new(1).run(|weft| {
        let before = taken();
        let untouched: Vec<_> = (0..scaled(64)).map(|_| allocate(weft, MIB)).collect();
        assert!(taken() < before + untouched.len() * MIB / 2);
    });
}

#[test]
fn what_a_rank_allocates_takes_no_address_space_from_its_peers() {
    Job::new(3).only(&["shm", "shm-pipelined"]).run(|weft| {
        lower(Resource::As, memory("VmSize:") + 300 * MIB);
        let unsent = allocate(weft, 200 * MIB);
        all_to_all(weft, &SIZES);
        release(weft, unsent);
    });
}

#[test]
fn a_small_allocation_takes_little_more_than_its_length() {
    Job::new(1).once().run(|weft| {
        let before = memory("VmSize:");
        let held: Vec<_> = (0..20_000).map(|_| allocate(weft, 4100)).collect();
        assert!(memory("VmSize:") - before < held.len() * 4100 * 3 / 2);
    });
}

#[test]
fn an_allocation_that_does_not_fit_names_the_limit_and_the_job_goes_on() {
    Job::new(2).only(&["shm", "tcp"]).run(|weft| {
        let refusal = |len| {
            let error = raw::allocate(weft, len).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Limit);
            error.to_string()
        };
        for len in [1 << 60, isize::MAX as usize, usize::MAX] {
            assert!(refusal(len).contains(&format!("cannot allocate {len} bytes")));
        }
        lower(Resource::As, memory("VmSize:") + 64 * MIB);
        assert!(refusal(128 * MIB).contains("raise `ulimit -v`"));
        allocate(weft, MIB).fill(1);
        all_to_all(weft, &SIZES);
    });
}

#[test]
fn freed_memory_gives_its_address_space_back() {
    Job::new(1).only(&["shm"]).run(|weft| {
        lower(Resource::As, memory("VmSize:") + 64 * MIB);
        for mebibytes in [30, 40, 50, 10, 55] {
            release(weft, allocate(weft, mebibytes * MIB));
        }
    });
}

#[test]
fn a_vendors_plugin_may_provide_the_memory() {
    let (job, _folder) = over_extras(1);
    for outcome in job.launch(|| {
        let weft = Weft::init().unwrap();
        let provided = || weft.snapshot().counters[0].values[0].1;
        let memory = allocate(&weft, MIB);
        assert_eq!(provided(), MIB as u64);
        release(&weft, memory);
        assert_eq!(provided(), 0);
        weft.finalize().unwrap();
    }) {
        outcome.assert_success().assert_finished(1);
    }
}
