//! Cards that only `ofi` drives, which a job does not use unless the configuration names it.

use std::fs;
use weft_pml::tools::{Loaded, Selection};

/// Each card's class in `/sys`, the start of its driver's name, what it is, and its provider.
const CARDS: [(&str, &str, &str, &str); 3] = [
    ("infiniband", "efa", "an Elastic Fabric Adapter", "efa"),
    ("cxi", "cxi", "a Slingshot card", "cxi"),
    ("infiniband", "hfi1", "an Omni-Path card", "opx"),
];

/// What to tell the user, if this host has such a card and jobs would pass it over.
pub(crate) fn advice(loaded: &Loaded) -> Option<String> {
    let ofi = loaded.plugins.iter().find(|plugin| plugin.name == "ofi");
    if ofi.is_some_and(|ofi| !matches!(ofi.selection, Selection::LeftOut(_))) {
        return None;
    }
    let (device, kind, provider) =
        CARDS.into_iter().find_map(|(class, driver, kind, provider)| {
            Some((device_of(class, driver)?, kind, provider))
        })?;
    let first = if ofi.is_none() { "install the transport \"ofi\", and " } else { "" };
    Some(format!(
        "this host has {kind} ({device}), which is driven through libfabric: {first}set transports = [\"shm\", \"ofi\"] and transport.ofi.provider = {provider:?}"
    ))
}

fn device_of(class: &str, wanted: &str) -> Option<String> {
    let mut devices = fs::read_dir(format!("/sys/class/{class}")).ok()?.flatten();
    let device = devices.find(|device| {
        let driver = fs::read_link(device.path().join("device/driver")).unwrap_or_default();
        driver.file_name().is_some_and(|name| name.to_string_lossy().starts_with(wanted))
    })?;
    Some(device.file_name().to_string_lossy().into_owned())
}
