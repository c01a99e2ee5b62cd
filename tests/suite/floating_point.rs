//! A program may trap floating-point exceptions, as `gfortran -ffpe-trap` does.

use crate::vendor::over_extras;
use std::ffi::c_int;
use weft_pml::{Rank, Weft, raw};
use weft_tests::{Job, scaled, traffic::*};

unsafe extern "C" {
    safe fn feenableexcept(exceptions: c_int) -> c_int;
    safe fn fegetexcept() -> c_int;
}

/// Runs a whole job with every trap on, that of an inexact result too.
fn with_every_trap(job: &Job, body: impl FnOnce(&Weft)) {
    for outcome in job.launch(|| {
        feenableexcept(!0);
        let enabled = fegetexcept();
        let weft = Weft::init().unwrap();
        body(&weft);
        weft.finalize().unwrap();
        assert_eq!(fegetexcept(), enabled, "the traps are as the program set them");
    }) {
        outcome.assert_success().assert_finished(2);
    }
}

fn pass_to_and_fro(weft: &Weft, rounds: usize) {
    let (world, peer) = (weft.world(), 1 - weft.rank().0);
    for len in SIZES {
        for round in 0..rounds {
            if round as u32 % 2 == peer {
                send(&world, peer, 0, len);
            } else {
                expect(&world, peer, 0, len);
            }
        }
    }
}

#[test]
fn no_transport_raises_a_trap_that_the_program_enabled() {
    with_every_trap(&Job::new(2), |weft| {
        pass_to_and_fro(weft, scaled(64));
        weft.route(Rank(0)).unwrap();
        weft.snapshot();
    });
}

#[test]
fn a_vendors_plugin_that_overflows_in_every_call_raises_no_trap() {
    let (job, _folder) = over_extras(2);
    with_every_trap(&job, |weft| {
        pass_to_and_fro(weft, 2);
        weft.snapshot();
        let data = raw::allocate(weft, LARGE).unwrap();
        // SAFETY: nothing uses it.
        unsafe { raw::release(weft, data) }.unwrap();
    });
}
