//! Never returns, and never calls the shell.

use std::hint::black_box;

fn spin(input: &str) -> String {
    // One instruction fills all of it, however large.
    let mut block = vec![0_u8; input.parse().unwrap_or(0)];
    loop {
        black_box(&mut block).fill(1);
    }
}

nexus_test_guests::guest!(spin);
