//! A TCP stream, cut anywhere, on its way back into frames.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| weft_tcp::fuzz::reassembly(data));
