//! What a gateway hears from strangers and from the holders of its key, and that key's file.
#![no_main]

use weft_gateway::fuzz::{admission, key, messages};

libfuzzer_sys::fuzz_target!(|data: &[u8]| weft_fuzz::dispatch(data, &[admission, messages, key]));
