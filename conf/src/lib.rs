//! Typed, layered parameters.
