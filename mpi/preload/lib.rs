//! A stand-in: an empty library that has the soname of another MPI's, and depends on Weft's.
//!
//! Once it is preloaded, the loader looks for no other library of that name, whatever the program's `DT_RPATH` says.
//! Weft's own library would do that too, but its functions would then come ahead of a profiler's. As a dependency it
//! comes after every library that is preloaded or that the program links.
