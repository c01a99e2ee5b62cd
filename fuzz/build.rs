fn main() {
    // verbs, mx, ofi and xdp export the same symbol, which no target calls.
    println!("cargo::rustc-link-arg=-Wl,--allow-multiple-definition");
    println!("cargo::rerun-if-changed=build.rs");
}
