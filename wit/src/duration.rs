//! Durations as Go spells them: `500ms`, `1.5s`, `1m30s`.

use std::time::Duration;

const SECOND: u128 = 1_000_000_000;
const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3_600 * SECOND),
];

/// Parses a duration. A negative one comes back as zero: no setting tells the two apart.
pub fn parse(text: &str) -> Result<Duration, String> {
    let magnitude = text.strip_prefix(['+', '-']).unwrap_or(text);
    let nanos = nanoseconds(magnitude)
        .and_then(|nanos| i64::try_from(nanos).ok())
        .ok_or_else(|| format!("{text:?} is not a duration; write it like 500ms, 1.5s or 1m30s"))?;
    Ok(if text.starts_with('-') {
        Duration::ZERO
    } else {
        Duration::from_nanos(nanos.unsigned_abs())
    })
}

fn nanoseconds(mut text: &str) -> Option<u128> {
    if text == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_u128;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') {
            return None;
        }
        let fraction = &fraction[..fraction.len().min(18)];
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        total =
            total.checked_add(digits.checked_mul(*scale)? / 10_u128.pow(fraction.len() as u32))?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

/// Prints a duration as Go does, such as `1m0s`.
pub fn format(duration: Duration) -> String {
    let seconds = duration.as_secs();
    // `Debug` already agrees with Go below one minute.
    let remainder = match Duration::new(seconds % 60, duration.subsec_nanos()) {
        Duration::ZERO => "0s".to_owned(),
        short if seconds >= 60 => format!("{}s", short.as_secs_f64()),
        short => format!("{short:?}"),
    };
    match (seconds / 3_600, seconds / 60 % 60) {
        (0, 0) => remainder,
        (0, minutes) => format!("{minutes}m{remainder}"),
        (hours, minutes) => format!("{hours}h{minutes}m{remainder}"),
    }
}

/// Whole milliseconds, the unit of the WIT interface.
pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_and_prints_go_spellings() {
        for (text, printed) in [
            ("500ms", "500ms"),
            ("1.5s", "1.5s"),
            (".5s", "500ms"),
            ("+90s", "1m30s"),
            ("1m", "1m0s"),
            ("1m.5s", "1m0.5s"),
            ("1h30m", "1h30m0s"),
            ("7us", "7µs"),
            ("0", "0s"),
            ("-3s", "0s"),
        ] {
            assert_eq!(parse(text).map(format).as_deref(), Ok(printed), "{text}");
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in [
            "",
            "5",
            "s",
            ".s",
            "1d",
            "1 s",
            "1.2.3s",
            "1s5",
            "--1s",
            "9999999999h",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
