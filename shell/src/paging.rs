//! How the kernel reads our own executable. Much of a short run is spent on page faults,
//! and a large page in the cache is mapped, and unmapped, at little more cost than a small one.

unsafe extern "C" {
    // The linker puts these at the two ends of what is mapped from the file.
    static __executable_start: u8;
    static _edata: u8;
}

/// Has the parts that are not yet in the cache read as large pages, for this run and later ones.
pub fn prefer_large_pages() {
    let (start, end) = (&raw const __executable_start, &raw const _edata);
    let length = end.addr().saturating_sub(start.addr());
    // SAFETY: this advice changes no memory, whatever the range. A kernel may refuse it, to no harm.
    unsafe { libc::madvise(start.cast_mut().cast(), length, libc::MADV_HUGEPAGE) };
}
