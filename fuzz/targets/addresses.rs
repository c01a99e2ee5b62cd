//! What ranks publish: their records, each transport's address, and keys to their memory.
#![no_main]

use weft_pml::tools::{InspectAddress, fuzz_bootstrap};

fn inspect_address(data: &[u8]) {
    if let Some(address) = InspectAddress::parse(&String::from_utf8_lossy(data)) {
        assert_eq!(InspectAddress::parse(&address.name()), Some(address));
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| weft_fuzz::dispatch(
    data,
    &[
        fuzz_bootstrap::record,
        inspect_address,
        weft_shm::fuzz::address,
        weft_shm::fuzz::key,
        weft_sdk::fuzz::interface_address,
        weft_optional_ofi::fuzz::address,
        weft_plugin_verbs::fuzz::address,
        weft_plugin_verbs::fuzz::key,
        weft_optional_mx::fuzz::address,
        weft_optional_mx::fuzz::bulletin,
    ],
));
