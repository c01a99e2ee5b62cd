//! Frames: each transport's framing, the PML's, and what the engine makes of them.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| weft_fuzz::dispatch(
    data,
    &[
        weft_fuzz::engine::forged_frames,
        weft_pml::tools::fuzz_frame,
        weft_shm::fuzz::ring,
        weft_tcp::fuzz::frames,
        weft_optional_ofi::fuzz::message,
        weft_shm::fuzz::inbox,
    ],
));

/// Replaces the C library's. One thread steps every rank, so an idle rank that yields would only
/// give the fuzzer's time to other programs.
#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> std::ffi::c_int {
    0
}
