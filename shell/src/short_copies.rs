//! Takes the short copies from musl, whose x86-64 `memcpy` starts a string instruction even for a
//! few bytes. Most of what the engine and the journal copy is that short.

use std::mem::MaybeUninit;

/// The build script has the linker send every call here.
#[cfg(all(target_env = "musl", target_arch = "x86_64"))]
mod linked {
    unsafe extern "C" {
        fn __real_memmove(to: *mut u8, from: *const u8, length: usize) -> *mut u8;
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn __wrap_memmove(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
        // SAFETY: both have the contract of `memmove`, which the caller keeps.
        unsafe {
            match super::try_copy(to, from, length) {
                true => to,
                false => __real_memmove(to, from, length),
            }
        }
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn __wrap_memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
        // SAFETY: `memmove` asks less of its caller than `memcpy` does.
        unsafe { __wrap_memmove(to, from, length) }
    }
}

/// Says whether the copy was short enough to be made.
///
/// # Safety
///
/// As for `memmove`.
unsafe fn try_copy(to: *mut u8, from: *const u8, length: usize) -> bool {
    // SAFETY: each length is from once to twice its `N`.
    unsafe {
        match length {
            0 => {}
            1..=2 => copy_ends::<1>(to, from, length),
            3..=4 => copy_ends::<2>(to, from, length),
            5..=8 => copy_ends::<4>(to, from, length),
            9..=16 => copy_ends::<8>(to, from, length),
            17..=32 => copy_ends::<16>(to, from, length),
            33..=64 => copy_ends::<32>(to, from, length),
            65..=128 => copy_ends::<64>(to, from, length),
            _ => return false,
        }
    }
    true
}

/// Copies the first and the last `N` bytes. Both are read first, so the places may overlap.
///
/// # Safety
///
/// As for `memmove`, with a `length` of `N` or more.
unsafe fn copy_ends<const N: usize>(to: *mut u8, from: *const u8, length: usize) {
    type Block<const N: usize> = MaybeUninit<[u8; N]>;
    let last = length - N;
    // SAFETY: both blocks lie within `length`, and need no alignment.
    unsafe {
        let head = from.cast::<Block<N>>().read();
        let tail = from.add(last).cast::<Block<N>>().read();
        to.cast::<Block<N>>().write(head);
        to.add(last).cast::<Block<N>>().write(tail);
    }
}

#[test]
fn a_short_copy_is_exact_at_every_length_and_overlap() {
    const FROM: usize = 150;
    for (length, to) in (0..140).flat_map(|length| (0..2 * FROM).map(move |to| (length, to))) {
        let mut bytes: [u8; 3 * FROM] = std::array::from_fn(|index| (index % 251) as u8);
        let (mut expected, start) = (bytes, bytes.as_mut_ptr());
        // SAFETY: both ranges end within the array.
        let is_made = unsafe { try_copy(start.add(to), start.add(FROM), length) };
        if is_made {
            expected.copy_within(FROM..FROM + length, to);
        }
        assert_eq!((is_made, bytes), (length <= 128, expected), "{length} {to}");
    }
}
