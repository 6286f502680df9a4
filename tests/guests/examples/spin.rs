//! Never returns, and never calls the shell.

nexus_test_guests::guest!(|_| loop {
    std::hint::spin_loop();
});
