//! Configuration: files, flags, variables, the transports' own values, and Open MPI's files.
#![no_main]

#[path = "../../cli/src/config/mapping.rs"]
mod mapping;
#[path = "../../cli/src/config/mca.rs"]
mod mca;

fn import(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let Ok(settings) = mca::parse("mca-params.conf".as_ref(), &text) else { return };
    for (name, (_, value)) in &settings {
        let _ = mapping::convert(name, value, &settings);
        let _ = mapping::caveat(name, value, &settings);
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| weft_fuzz::dispatch(
    data,
    &[
        weft_conf::fuzz::file,
        weft_conf::fuzz::setting,
        weft_conf::fuzz::value,
        weft_sdk::fuzz::interfaces,
        weft_plugin_verbs::fuzz::devices,
        import,
    ],
));
