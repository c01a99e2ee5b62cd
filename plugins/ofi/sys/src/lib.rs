//! The types and constants of the system's libfabric. Its calls are tables in its objects.
//!
//! `ofi-libfabric-sys` does not compile against 1.17. Bindings generated from one release's
//! headers work with every other library from 1.17 on, since its structs only grow.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, unnecessary_transmutes)]
#![allow(unsafe_op_in_unsafe_fn, clippy::all)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
