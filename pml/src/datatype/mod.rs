//! The datatype.
