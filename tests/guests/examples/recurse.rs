//! Calls itself without end.

#[expect(unconditional_recursion, clippy::only_used_in_recursion)]
fn descend(depth: u64) -> u64 {
    descend(depth + 1).rotate_left(1) ^ descend(depth + 2)
}

nexus_test_guests::guest!(|input| descend(input.len() as u64).to_string());
