//! The launcher and the tools.

fn main() {}
