//! Weft's transport on UCX, the successor of MX and MXM.
//!
//! In fragment mode the host matches, and frames travel as active messages (`frames`). In
//! offload mode UCX matches tags and owns each transfer (`tagged`). Read `module` first. All
//! calls into UCX are in `ucx`.

mod address;
mod component;
mod endpoint;
mod frames;
mod module;
mod operations;
mod tagged;
mod ucx;

weft_abi::export!(component::Mx);

/// The parsers of foreign bytes, for fuzzing.
#[cfg(fuzzing)]
pub mod fuzz {
    /// A published address.
    pub fn address(data: &[u8]) {
        let _ = crate::address::unwrap(data);
    }

    /// The label of an active message.
    pub fn label(data: &[u8]) {
        crate::endpoint::Label::parse(data);
    }
}
