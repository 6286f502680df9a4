//! Searches its memory for what an earlier run left there, and then leaves the same behind.

#![cfg(target_arch = "wasm32")]

use std::arch::wasm32::{memory_grow, memory_size};
use std::hint::black_box;

const PAGE: usize = 1 << 16;
/// The mark is this inverted, so that the guest's own data does not hold it.
const NEGATIVE: u64 = 0x0123_4567_89ab_cdef;

fn marks() -> usize {
    let words = (8..memory_size(0) * PAGE)
        .step_by(8)
        .map(std::ptr::with_exposed_provenance::<u64>);
    // SAFETY: every aligned address below the memory's size can be read.
    words
        .filter(|word| !unsafe { word.read_volatile() } == NEGATIVE)
        .count()
}

nexus_test_guests::guest!(|_| {
    let grown = std::ptr::with_exposed_provenance_mut::<u64>(memory_grow(0, 64) * PAGE);
    let found = marks();
    let mark = !black_box(NEGATIVE);
    let _stack_and_heap = black_box(([mark; 512], vec![mark; 512]));
    // SAFETY: these pages were just added, and the allocator does not know of them.
    unsafe { std::slice::from_raw_parts_mut(grown, 64 * PAGE / 8) }.fill(mark);
    format!("found {found}, left some: {}", marks() > 64 * PAGE / 8)
});
