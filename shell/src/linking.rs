//! Leaves libc as the one shared library. Each further one costs every start about 0.2 ms, and a
//! run with commands starts this binary twice.

// The unwinder, as the standard library links it in a static build.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// All that is used of libm, by the progress bar.
// SAFETY: the symbol has the signature and the meaning that C gives it.
#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}
