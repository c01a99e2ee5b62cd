//! An audit module for the dynamic loader: see rtld-audit(7).
//!
//! The loader shows it every library that a process asks for, however that is reached: linked, through another
//! library's `DT_RPATH`, or opened by its path. It answers with Weft's library of that ABI, and ends a process that
//! would otherwise run on another MPI.
//!
//! It is `audit.c`, which the build script makes into `libweft_mpi_audit.so`. A Rust library would need a C library.
//! The loader would load a second one for it, and Valgrind then loses track of the first.
