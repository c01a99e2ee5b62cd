//! Holds a module's claims against the contract, and applies the user's overrides.

use crate::loader::Component;
use weft_abi::raw::{self, Capabilities};
use weft_conf::format_size;

/// The most that `eager_limit` may be. Only a rail that cannot fail carries a message in parts.
pub fn longest_eager(capabilities: &Capabilities) -> usize {
    let cannot_fail = capabilities.spelt_out().features & raw::FEATURE_CANNOT_FAIL != 0;
    capabilities.max_fragment.max(if cannot_fail { 1 << 20 } else { 0 })
}

/// Checks what the PML relies on without looking again.
pub(super) fn check(info: &raw::ModuleInfo, table: &raw::ComponentV1_0) -> Result<(), String> {
    let Capabilities { features, max_fragment, eager_limit, max_transfer, .. } = info.capabilities;
    let longest = longest_eager(&info.capabilities);
    let (memory, tagged) = (&table.zero_copy, &table.tagged);
    let registers = memory.register_region.is_some() && memory.deregister_region.is_some();
    let matches = tagged.send.is_some()
        && tagged.receive.is_some()
        && tagged.probe.is_some()
        && tagged.cancel.is_some();
    let backed = [
        (raw::FEATURE_GET, "GET", registers && memory.get.is_some()),
        (raw::FEATURE_PUT, "PUT", registers && memory.put.is_some()),
        (raw::FEATURE_ALLOCATE, "ALLOCATE", memory.allocate.is_some() && memory.release.is_some()),
        (raw::FEATURE_TAGGED, "TAGGED", matches),
    ];
    if let Some((_, name, _)) =
        backed.iter().find(|(flag, _, there)| features & flag != 0 && !there)
    {
        Err(format!("it claims FEATURE_{name} and lacks a function for it"))
    } else if max_fragment < raw::MIN_FRAGMENT {
        Err(format!("its max_fragment of {max_fragment} is below {}", raw::MIN_FRAGMENT))
    } else if eager_limit > longest {
        Err(format!("its eager_limit of {eager_limit} is above the {longest} that it can carry"))
    } else if features & (raw::FEATURE_GET | raw::FEATURE_PUT) != 0 && max_transfer == 0 {
        Err("it claims zero copy with a max_transfer of 0".into())
    } else if info.address.len > raw::MAX_ADDRESS {
        Err(format!(
            "its address has {} bytes; the limit is {}",
            info.address.len,
            raw::MAX_ADDRESS
        ))
    } else if info.address.len > 0 && info.address.data.is_null() {
        Err("its address is null".into())
    } else {
        Ok(())
    }
}

pub(super) fn apply_overrides(
    capabilities: &mut Capabilities,
    component: &Component,
) -> weft_conf::Result<()> {
    if let Some(priority) = component.priority.number() {
        capabilities.priority = priority as i32;
    }
    if let Some(least) = component.zero_copy_min.number() {
        capabilities.zero_copy_min = least as usize;
    }
    let setting = &component.eager_limit;
    if let Some(limit) = setting.number() {
        if limit as usize > longest_eager(capabilities) {
            return Err(setting.origin.error(format_args!(
                "{:?} takes at most {}, the most that this transport sends unasked, not {}",
                setting.param.key,
                format_size(longest_eager(capabilities) as u64),
                format_size(limit as u64),
            )));
        }
        capabilities.eager_limit = limit as usize;
    }
    Ok(())
}
