//! Bindings to the system's UCX.
//!
//! `ucx-sys` no longer compiles, and `ucx1-sys` builds a private UCX, where a site wants the one
//! that came with its drivers. Bindings generated from one release's headers work with every
//! later library, since each of UCX's structs says which of its fields are set.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, unnecessary_transmutes)]
#![allow(unsafe_op_in_unsafe_fn, clippy::all)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
