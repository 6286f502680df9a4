//! Finds the operator's keys in a file of any size.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memchr::memmem;
use nexus_contract::secrets::Secrets;

const PIECE_BYTES: usize = 1 << 20;

/// Calls `found` with the place of each.
pub fn find(
    file: &File,
    secrets: &Secrets,
    mut found: impl FnMut(Range<u64>) -> io::Result<()>,
) -> io::Result<()> {
    let (Some(longest), length) = (secrets.spellings().next(), file.metadata()?.len()) else {
        return Ok(());
    };
    for start in (0..length).step_by(PIECE_BYTES) {
        let mut piece =
            vec![0; (length - start).min((PIECE_BYTES + longest.len()) as u64) as usize];
        file.read_exact_at(&mut piece, start)?;
        for key in secrets.spellings() {
            for at in memmem::find_iter(&piece, key).map(|at| start + at as u64) {
                found(at..at + key.len() as u64)?;
            }
        }
    }
    Ok(())
}

/// Writes stars over each.
pub fn blot(file: &File, secrets: &Secrets) -> io::Result<()> {
    find(file, secrets, |key| {
        file.write_all_at(&vec![b'*'; (key.end - key.start) as usize], key.start)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_across_the_end_of_a_piece() {
        let (file, mut secrets) = (tempfile::tempfile().unwrap(), Secrets::default());
        secrets.add("sk-0123456789");
        let start = PIECE_BYTES as u64 - 4;
        file.write_all_at(b"<sk-0123456789>", start).unwrap();
        blot(&file, &secrets).unwrap();
        let mut left = [0; 15];
        file.read_exact_at(&mut left, start).unwrap();
        assert_eq!(&left, b"<*************>");
    }
}
