//! What xdp receives: an Ethernet frame, and the packets of a reliable link.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| weft_fuzz::dispatch(
    data,
    &[weft_optional_xdp::fuzz::frame, weft_sdk::fuzz::packets],
));
