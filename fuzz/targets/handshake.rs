//! What a transport hears from a caller that it does not know yet.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| weft_fuzz::dispatch(
    data,
    &[weft_shm::fuzz::hello, weft_sdk::fuzz::handshake, weft_sdk::fuzz::greeting],
));
