//! The multi-process tests: one module for each area.

mod configuration;

mod loading;

mod operating;
