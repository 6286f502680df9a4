//! Compiles the properties in, even outside `cargo fuzz`, so that Clippy checks this crate too.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(fuzzing)");
    println!("cargo::rustc-cfg=fuzzing");
}
