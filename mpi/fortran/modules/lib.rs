//! The build script puts the Fortran modules, and the library of their own procedures, in `target/PROFILE/fortran`.
