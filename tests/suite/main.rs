//! The multi-process tests: one module for each area.
