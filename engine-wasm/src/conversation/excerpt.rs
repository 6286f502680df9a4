//! Text that is too long to show whole: its head, its tail, and how much lies between.

use std::borrow::Cow;

/// Room for the longest line that stands in the gap.
const MARK_BYTES: usize = 48;

pub fn of(text: &str, max_bytes: usize) -> Cow<'_, str> {
    of_ends(text, 0, max_bytes)
}

/// An excerpt of a text that may have lost its middle already, and once had `whole_bytes`.
pub fn of_ends(text: &str, whole_bytes: u64, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let each = max_bytes.saturating_sub(MARK_BYTES) / 2;
    let head = &text[..text.floor_char_boundary(each)];
    let tail = &text[text.ceil_char_boundary(text.len() - each)..];
    // Whole lines, unless that costs over a quarter.
    let is_long_enough = |lines: &&str| lines.len() >= each - each / 4;
    let head = (head
        .rsplit_once('\n')
        .map(|(lines, _)| &head[..=lines.len()]))
    .filter(is_long_enough)
    .unwrap_or(head);
    let tail = (tail.split_once('\n').map(|(_, lines)| lines))
        .filter(is_long_enough)
        .unwrap_or(tail);
    let omitted = whole_bytes.max(text.len() as u64) - (head.len() + tail.len()) as u64;
    let gap = if head.ends_with('\n') { "" } else { "\n" };
    format!("{head}{gap}[… {omitted} bytes omitted …]\n{tail}").into()
}

/// The most that each of these texts may keep, so that together they fit. Short ones stay whole.
pub fn fair_share(lengths: &[usize], mut room: usize) -> usize {
    let mut lengths = lengths.to_vec();
    lengths.sort_unstable();
    for (index, length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - index);
        if *length > share {
            return share;
        }
        room -= length;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_and_the_count_add_up_within_any_limit() {
        for text in ["茶".repeat(400), "long line\n".repeat(120)] {
            for max_bytes in MARK_BYTES..text.len() {
                let cut = of(&text, max_bytes);
                assert!(cut.len() <= max_bytes);
                let (head, rest) = cut.split_once("[… ").unwrap();
                let (count, tail) = rest.split_once(" bytes omitted …]\n").unwrap();
                // A head that ends inside a line gains a line break.
                let head_bytes = text.len() - count.parse::<usize>().unwrap() - tail.len();
                assert_eq!(head.trim_end(), text[..head_bytes].trim_end());
                assert!(text.ends_with(tail));
            }
        }
    }

    #[test]
    fn short_texts_leave_their_room_to_long_ones() {
        assert_eq!(fair_share(&[900, 10, 800], 310), 150);
        assert_eq!(fair_share(&[9, 1], 10), usize::MAX);
    }
}
