//! Recycles small blocks. A step makes hundreds, and the system's allocator took a seventh of the
//! engine's time over them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

/// Small blocks are multiples of this, and aligned to it.
const GRAIN: usize = 16;
const CLASSES: usize = 32;
const SLAB: Layout = Layout::new::<Slab>();

#[repr(align(16))]
struct Slab(#[expect(dead_code, reason = "only its layout is used")] [u8; 16 << 10]);

pub struct Recycler {
    /// For each size, the last block that was freed. It holds the address of the one before.
    freed: [Cell<*mut u8>; CLASSES],
    /// What is left of the newest slab.
    fresh: Cell<(*mut u8, usize)>,
}

#[cfg(target_family = "wasm")]
#[global_allocator]
static ALLOCATOR: Recycler = Recycler::new();

// SAFETY: a component has one thread.
#[cfg(target_family = "wasm")]
unsafe impl Sync for Recycler {}

/// `None` if the block is left to the system.
fn class_of(size: usize, align: usize) -> Option<usize> {
    let class = size.wrapping_sub(1) / GRAIN;
    (class < CLASSES && align <= GRAIN).then_some(class)
}

impl Recycler {
    const fn new() -> Self {
        Self {
            freed: [const { Cell::new(ptr::null_mut()) }; CLASSES],
            fresh: Cell::new((ptr::null_mut(), 0)),
        }
    }

    fn carve(&self, size: usize) -> *mut u8 {
        let (block, left) = match self.fresh.get() {
            (block, left) if left >= size => (block, left),
            // SAFETY: a slab is not empty.
            _ => (unsafe { System.alloc(SLAB) }, SLAB.size()),
        };
        if !block.is_null() {
            self.fresh.set((block.wrapping_add(size), left - size));
        }
        block
    }
}

// SAFETY: a small block is carved once, from a slab that is never freed, and is then either in use
// or in the list of its class. Callers pass the layout that they allocated, and so the same class.
unsafe impl GlobalAlloc for Recycler {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(class) = class_of(layout.size(), layout.align()) else {
            // SAFETY: our caller's contract is the system's.
            return unsafe { System.alloc(layout) };
        };
        let block = self.freed[class].get();
        if block.is_null() {
            return self.carve((class + 1) * GRAIN);
        }
        // SAFETY: `dealloc` wrote an address there.
        self.freed[class].set(unsafe { block.cast::<*mut u8>().read() });
        block
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match class_of(layout.size(), layout.align()) {
            // SAFETY: the block is ours again, and a grain has room for an address.
            Some(class) => unsafe {
                block
                    .cast::<*mut u8>()
                    .write(self.freed[class].replace(block))
            },
            // SAFETY: it came from the system, with this layout.
            None => unsafe { System.dealloc(block, layout) },
        }
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match [layout.size(), size].map(|size| class_of(size, layout.align())) {
            // SAFETY: it came from the system, with this layout.
            [None, None] => unsafe { System.realloc(block, layout, size) },
            [old, new] if old == new => block,
            // SAFETY: the caller vouches for the new layout, and the two blocks are distinct.
            _ => unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size().min(size));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_keep_their_bytes_through_any_order_of_calls() {
        let (heap, mut random) = (Recycler::new(), fastrand::Rng::with_seed(1));
        let mut held: Vec<(*mut u8, Layout, u8)> = Vec::new();
        for _ in 0..20_000 {
            let (size, mark) = (random.usize(1..700), random.u8(..));
            // SAFETY: each block is used within its size, and freed once with its own layout.
            unsafe {
                let (block, align) = if held.len() < random.usize(1..300) {
                    let align = 1 << random.u32(0..7);
                    (
                        heap.alloc(Layout::from_size_align_unchecked(size, align)),
                        align,
                    )
                } else {
                    let (block, layout, old) = held.swap_remove(random.usize(..held.len()));
                    let is_intact =
                        |block, size| std::slice::from_raw_parts(block, size) == vec![old; size];
                    assert!(is_intact(block, layout.size()));
                    if random.bool() {
                        heap.dealloc(block, layout);
                        continue;
                    }
                    let moved = heap.realloc(block, layout, size);
                    assert!(is_intact(moved, layout.size().min(size)));
                    (moved, layout.align())
                };
                assert!(block.addr().is_multiple_of(align));
                block.write_bytes(mark, size);
                held.push((block, Layout::from_size_align_unchecked(size, align), mark));
            }
        }
    }
}
