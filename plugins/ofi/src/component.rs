//! The parameters, and the choice of a provider.

use crate::{
    fabric::{Nic, Offer, offers},
    module::Port,
};
use std::ffi::CStr;
use weft_sdk::{
    Component, Host, Label, Level, Param,
    raw::{MIN_FRAGMENT, PARAM_INTEGER, PARAM_SIZE, PARAM_TEXT},
};

pub(crate) struct Ofi;

impl Component for Ofi {
    type Module = Port;
    const NAME: &'static CStr = c"ofi";
    const VERSION: &'static CStr = weft_sdk::package_version!();
    const PARAMS: &'static [Param] = &[
        Param::new(c"provider", PARAM_TEXT, c"", c"libfabric's provider, such as efa, cxi, opx, verbs, tcp or shm. Empty: its first choice."),
        Param::new(c"domain", PARAM_TEXT, c"", c"The provider's card or interface, as fi_info names it. Empty: the first."),
        Param::new(c"buffer_size", PARAM_SIZE, c"16 KiB", c"In fragment mode, the room for a frame and its label. It must be the same on every rank.")
            .range((MIN_FRAGMENT + Label::LEN) as i64, 1 << 20),
        Param::new(c"receive_buffers", PARAM_INTEGER, c"128", c"The buffers that wait for frames.").range(4, 16384),
        Param::new(c"registration_cache", PARAM_SIZE, c"1 GiB", c"The most of the program's memory that a card keeps registered between transfers."),
    ];

    fn open(host: Host) -> Result<Vec<Port>, String> {
        let offer = choose(&host)?;
        if host.job().native_matching && offer.facts.matches_reliably() && offer.facts.tag_bits < 64
        {
            let (provider, bits) = (&offer.facts.provider, offer.facts.tag_bits);
            return Err(format!(
                "{provider} matches {bits} bits, and offload mode needs 64: set pml.matching = \"pml\""
            ));
        }
        Ok(vec![Port::open(&host, Nic::open(offer, host.job().size)?)?])
    }
}

fn choose(host: &Host) -> Result<Offer, String> {
    let (provider, domain) = (host.text("provider").trim().to_lowercase(), host.text("domain"));
    let (on_one_host, tagged) = (host.job().loopback_only, host.job().native_matching);
    // Asking for any provider starts them all, which is slow.
    let asked =
        if on_one_host && provider.is_empty() { vec!["shm", "tcp"] } else { vec![&*provider] };
    let mut found = Vec::new();
    for name in asked {
        if found.is_empty() {
            found = offers(name, tagged)?;
        }
    }
    if found.is_empty() {
        let which = if provider.is_empty() { String::new() } else { format!(" {provider:?}") };
        return Err(format!(
            "libfabric has no provider{which} with reliable datagrams and RMA reads here; `fi_info -t FI_EP_RDM` lists them"
        ));
    }
    let mut domains: Vec<_> = found.iter().map(|offer| offer.facts.domain.clone()).collect();
    domains.dedup();
    // A site's choice among its networks does not apply to a job that uses none of them.
    let stays_local = on_one_host && found[0].facts.is_in_software();
    if stays_local
        && !domain.is_empty()
        && !found.iter().any(|it| it.facts.is_local && it.facts.domain == domain)
    {
        host.log(Level::Info, format_args!("every rank is on this host: not using {domain}"));
    }
    found.retain(|Offer { facts, .. }| match stays_local {
        true => facts.is_local,
        false => domain.is_empty() || facts.domain.eq_ignore_ascii_case(domain.trim()),
    });
    // A provider that does the job itself beats the same under a utility layer.
    let best = found
        .into_iter()
        .min_by_key(|Offer { facts, .. }| (facts.is_local, facts.provider != provider));
    best.ok_or_else(|| match stays_local {
        true => "the loopback interface is down".to_owned(),
        false => format!(
            "transport.ofi.domain is {domain:?}, but the domains here are {}",
            domains.join(", ")
        ),
    })
}
