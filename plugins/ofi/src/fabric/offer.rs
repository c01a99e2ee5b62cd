//! What we ask of a provider, and what each offers.

use super::{checked, library};
use std::{
    ffi::CString,
    net::{Ipv4Addr, Ipv6Addr},
    ptr::{null, null_mut},
};
use weft_ofi_sys as sys;
use weft_sdk::raw::{Bytes, text};

/// The newest interface that we know: from this one on, EFA reads with its card.
const API: u32 = 1 << 16 | 18;

/// An `fi_info`, or a list of them.
pub(super) struct Info(pub(super) *mut sys::fi_info);

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the library has made it, and it is ours.
        library::load().into_iter().for_each(|library| unsafe { (library.freeinfo)(self.0) });
    }
}

/// One provider on one card or interface.
pub(crate) struct Offer {
    pub(super) info: Info,
    pub(crate) facts: Facts,
}

#[derive(Clone)]
pub(crate) struct Facts {
    /// With its utility layer, as in `verbs;ofi_rxm`.
    pub(crate) provider: String,
    pub(crate) domain: String,
    /// It reaches only this host.
    pub(crate) is_local: bool,
    pub(crate) tag_bits: u32,
    version: u32,
    pub(crate) longest_message: usize,
    pub(crate) most_receives: usize,
    pub(crate) megabytes_a_second: Option<u64>,
    pub(super) inject_size: usize,
    pub(super) key_size: usize,
    /// The `FI_MR_` rules that it has chosen among those that we keep.
    pub(super) memory_rules: i32,
}

impl Facts {
    pub(crate) fn is_shared_memory(&self) -> bool {
        self.provider == "shm"
    }

    pub(crate) fn uses_sockets(&self) -> bool {
        matches!(self.provider.split(';').next(), Some("tcp" | "net" | "sockets" | "udp"))
    }

    /// The `shm` of 1.17 and 1.18 compares an unexpected message under another receive's mask. A socket
    /// provider may lose a message at a reset, and then give its receive the next one.
    pub(crate) fn matches_reliably(&self) -> bool {
        !(self.uses_sockets() || (self.is_shared_memory() && self.version < (1 << 16 | 19)))
    }

    /// As `ofi_rxm` closes a connection of a card, it posts each unread receive again on the freed
    /// endpoint, and crashes. That holds up to libfabric 2.6.
    pub(crate) fn must_be_drained(&self) -> bool {
        self.provider.ends_with("ofi_rxm") && !self.uses_sockets()
    }

    pub(crate) fn is_in_software(&self) -> bool {
        self.is_shared_memory() || self.uses_sockets()
    }

    /// # Safety
    /// `info` must be as `fi_getinfo` has filled it.
    unsafe fn of(info: &sys::fi_info, version: u32) -> Self {
        // SAFETY: the library fills every part but the card's, and an address has its length.
        let (fabric, domain, endpoint, send, receive, link, address) = unsafe {
            let link = info.nic.as_ref().and_then(|nic| nic.link_attr.as_ref());
            let address = Bytes { data: info.src_addr.cast(), len: info.src_addrlen }.as_slice();
            (
                &*info.fabric_attr,
                &*info.domain_attr,
                &*info.ep_attr,
                &*info.tx_attr,
                &*info.rx_attr,
                link,
                address,
            )
        };
        // SAFETY: both are strings.
        let [provider, name] = [fabric.prov_name, domain.name].map(|it| unsafe { text(it) });
        let is_loopback = match info.addr_format {
            sys::FI_SOCKADDR_IN => address
                .get(4..)
                .and_then(<[u8]>::first_chunk)
                .is_some_and(|&ip| Ipv4Addr::from(ip).is_loopback()),
            sys::FI_SOCKADDR_IN6 => address
                .get(8..)
                .and_then(<[u8]>::first_chunk::<16>)
                .is_some_and(|&ip| Ipv6Addr::from(ip).is_loopback()),
            _ => false,
        };
        Self {
            is_local: is_loopback || provider == "shm",
            version,
            provider,
            domain: name,
            tag_bits: 64 - endpoint.mem_tag_format.leading_zeros(),
            longest_message: endpoint.max_msg_size,
            most_receives: receive.size,
            megabytes_a_second: link
                .map(|link| link.speed as u64 / 8_000_000)
                .filter(|&speed| speed > 0),
            inject_size: send.inject_size,
            key_size: domain.mr_key_size,
            memory_rules: domain.mr_mode,
        }
    }
}

/// The offers of `provider`, or of every one if that is empty, in libfabric's order.
pub(crate) fn offers(provider: &str, tagged: bool) -> Result<Vec<Offer>, String> {
    let library = library::load()?;
    let version = (library.version)();
    let name = CString::new(provider).map_err(|error| error.to_string())?;
    // SAFETY: null asks for an empty one, with all its parts. The library frees the name with it.
    unsafe {
        let hints = Info((library.dupinfo)(null()));
        let wanted = hints.0.as_mut().ok_or("fi_allocinfo: out of memory")?;
        ask(wanted, tagged);
        if !provider.is_empty() {
            (*wanted.fabric_attr).prov_name = libc::strdup(name.as_ptr());
        }
        let mut list = Info(null_mut());
        match (library.getinfo)(API.min(version), null(), null(), 0, hints.0, &mut list.0) {
            code if code == -libc::ENODATA => return Ok(Vec::new()),
            code => checked("fi_getinfo", code)?,
        }
        let each = std::iter::successors(list.0.as_ref(), |info| info.next.as_ref());
        let offers = each.map(|info| Offer {
            info: Info((library.dupinfo)(info)),
            facts: Facts::of(info, version),
        });
        Ok(offers.filter(|offer| !offer.info.0.is_null()).collect())
    }
}

/// # Safety
/// `hints` must have all its parts.
unsafe fn ask(hints: &mut sys::fi_info, tagged: bool) {
    hints.caps = sys::FI_MSG
        | sys::FI_SEND
        | sys::FI_RECV
        | sys::FI_RMA
        | sys::FI_READ
        | sys::FI_REMOTE_READ;
    hints.caps |= if tagged { sys::FI_TAGGED } else { 0 };
    // Every operation lends the provider a context, and none has a vector.
    hints.mode = sys::FI_CONTEXT | sys::FI_CONTEXT2 | sys::FI_ASYNC_IOV;
    // SAFETY: the caller vouches for the parts, and the offset is that of the field.
    unsafe {
        (*hints.ep_attr).type_ = sys::FI_EP_RDM;
        // Matching needs this order. Frames do not, but it also rules out `efa-direct`, whose
        // messages end at one packet.
        ((*hints.tx_attr).msg_order, (*hints.rx_attr).msg_order) =
            (sys::FI_ORDER_SAS, sys::FI_ORDER_SAS);
        let domain = hints.domain_attr;
        (*domain).threading = sys::FI_THREAD_DOMAIN;
        (*domain).resource_mgmt = sys::FI_RM_ENABLED;
        (*domain).mr_mode = sys::FI_MR_LOCAL
            | sys::FI_MR_VIRT_ADDR
            | sys::FI_MR_ALLOCATED
            | sys::FI_MR_PROV_KEY
            | sys::FI_MR_ENDPOINT;
        // The host polls, so the provider needs no thread.
        let data_progress = domain.byte_add(sys::FI_DATA_PROGRESS_OFFSET as usize);
        data_progress.cast::<sys::fi_progress>().write(sys::FI_PROGRESS_MANUAL);
    }
}
