//! Weft's MPI library: handles, argument checks and error handlers over the PML's public API.
//!
//! This source is built once for each ABI, and `abi` holds all that differs. The exported functions are
//! generated from `mpi/table`, whose rows name the Rust functions here. Read `entry` and `argument` first.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("Weft's MPI library needs a 64-bit target");

mod abi;
mod argument;
mod attribute;
mod collective;
mod comm;
mod connection;

mod datatype;

mod entry;
mod environment;
mod error;
mod file;
mod fortran;
mod group;
mod info;
mod inspection;
mod operation;
mod output;
mod registry;
mod request;
mod runtime;
mod session;
mod status;
mod tool;

mod topology;

mod transfer;
mod window;
