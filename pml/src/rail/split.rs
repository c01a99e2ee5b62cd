//! Short messages on one transport, and long ones on another.

use crate::transport::{ModuleId, Modules};
use weft_abi::raw::{Capabilities, FEATURE_YIELDS_BULK};

#[derive(Clone, Copy)]
pub(super) struct Split {
    /// A module of the transport that carries the long messages.
    pub(super) wide: ModuleId,
    /// The longest message that stays on the quick one.
    pub(super) short_limit: usize,
}

impl Split {
    /// Between `quick` and the next transport among `rails`, if `quick` yields and that is wider.
    pub(super) fn of(
        modules: &Modules,
        quick: ModuleId,
        rails: impl Iterator<Item = ModuleId>,
    ) -> Option<Self> {
        let mut lesser = rails.skip_while(|&module| module != quick);
        let wide = lesser.find(|&module| !modules.share_a_transport(module, quick));
        let wide = wide.filter(|_| modules[quick].offers(FEATURE_YIELDS_BULK))?;
        let quick = &modules[quick].capabilities;
        let length = break_even(quick, &modules[wide].capabilities)?;
        Some(Self { wide, short_limit: length.min(quick.eager_limit) })
    }
}

/// The length that takes as long eagerly on `quick` as on `wide` after a rendezvous on `quick`.
fn break_even(quick: &Capabilities, wide: &Capabilities) -> Option<usize> {
    let [narrow, broad] = [quick, wide].map(|it| u128::from(it.bandwidth_mbps.min(1 << 40)));
    let head_start_ns = u128::from(wide.latency_ns) + u128::from(quick.latency_ns);
    let bytes = (head_start_ns * narrow * broad / 1000).checked_div(broad.checked_sub(narrow)?)?;
    Some(bytes.try_into().unwrap_or(usize::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wider_transport_breaks_even_and_the_wider_the_sooner() {
        let rated = |latency_ns, bandwidth_mbps| Capabilities {
            latency_ns,
            bandwidth_mbps,
            ..Default::default()
        };
        let against = |bandwidth| break_even(&rated(1_000, 1_000), &rated(9_000, bandwidth));
        assert_eq!(
            [500, 1_000, 2_000, 11_000].map(against),
            [None, None, Some(20_000), Some(11_000)]
        );
    }
}
