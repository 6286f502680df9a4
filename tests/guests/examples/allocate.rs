//! Takes memory without end.

nexus_test_guests::guest!(|_| loop {
    std::hint::black_box(vec![1_u8; 1 << 20].leak());
});
