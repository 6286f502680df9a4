//! The one wasmtime configuration. The build script compiles with it and the binary runs with it,
//! and wasmtime refuses the code if the two differ.

pub fn config() -> wasmtime::Config {
    let mut config = wasmtime::Config::new();
    config.consume_fuel(true);
    // A trap is reported by its kind alone, so nothing needs to unwind or name a frame.
    config
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false)
        .debug_symbols(false);
    config
}
