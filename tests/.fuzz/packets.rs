//! Feeds the shell's packet code whatever a container might send. CONTRIBUTING.md has the command.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../shell/crates/net/src/egress/packets/mod.rs"]
mod packets;

libfuzzer_sys::fuzz_target!(|sent: Vec<&[u8]>| {
    packets::properties::check(sent.into_iter().map(Vec::from));
});
