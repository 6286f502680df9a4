//! Numbers as answers and spreadsheets write them, such as `-$1,234.50` or `6.02e23`.

use anyhow::{Context, Result, ensure};

/// What the arithmetic may be off by, as a share of the numbers.
const ROUNDING: f64 = 4.0 * f64::EPSILON;
const LARGEST_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
/// Between digits, these may be a decimal mark or join groups, as in `19,99`.
const JOINERS: [char; 3] = [',', '\u{a0}', '\u{202f}'];
const SIGNS: [char; 3] = ['-', '−', '–'];
const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];

/// A number, and how far an answer's may be from it.
pub struct Expected {
    number: f64,
    tolerance: f64,
}

impl Expected {
    /// `tolerance` is a distance, or a share of the number such as `1%`.
    pub fn parse(number: &str, tolerance: Option<&str>) -> Result<Self> {
        let is_spelt_out = !number.contains(['e', 'E']);
        let number = sole_number(number).with_context(|| {
            format!("it needs one number in `number`, such as 1234.5, and has {number:?}")
        })?;
        let tolerance = tolerance.unwrap_or("0").trim();
        let distance = match tolerance.strip_suffix('%') {
            Some(percent) => sole_number(percent).map(|it| it / 100.0 * number.abs()),
            None => sole_number(tolerance),
        };
        let tolerance = distance.filter(|it| *it >= 0.0).with_context(|| {
            format!("it needs a `tolerance` such as 0.01 or 1%, and has {tolerance:?}")
        })?;
        ensure!(
            tolerance > 0.0 || number.abs() < LARGEST_EXACT || !is_spelt_out,
            "its `number` has too many digits to be compared exactly; use `contains`, or give a `tolerance`"
        );
        Ok(Self { number, tolerance })
    }

    /// Judges the last number in an answer, which is where its working ends.
    pub fn complaint(&self, answer: &str) -> Option<String> {
        let Self { number, tolerance } = *self;
        let Some(found) = numbers_in(answer).last() else {
            return Some(format!(
                "the answer has no number, and {number} is expected"
            ));
        };
        if found.is_nan() {
            return Some("the answer's last number can be read in more than one way".to_owned());
        }
        let slack = if tolerance > 0.0 {
            (number.abs() + tolerance) * ROUNDING
        } else {
            0.0
        };
        ((found - number).abs() > tolerance + slack).then(|| match tolerance > 0.0 {
            true => {
                format!("the answer's last number, {found}, is not within {tolerance} of {number}")
            }
            false => format!("the answer's last number is {found}, and not {number}"),
        })
    }
}

/// It takes nothing around the digits that might change their meaning, as in `(12.50)` or `12.50-`.
fn sole_number(text: &str) -> Option<f64> {
    let is_unit = |it: char| it.is_whitespace() || it == '%' || CURRENCIES.contains(&it);
    let text = text.trim_matches(is_unit);
    let unsigned = text.strip_prefix(SIGNS).or(text.strip_prefix('+'));
    let digits = unsigned.unwrap_or(text).trim_start_matches(CURRENCIES);
    let number = numbers_in(text).next().filter(|it| it.is_finite());
    number.filter(|_| length_of_number(digits) == digits.len())
}

/// What may be only the end of a number is NaN.
fn numbers_in(text: &str) -> impl Iterator<Item = f64> {
    let mut end = 0;
    std::iter::from_fn(move || {
        loop {
            let mut start = end + text[end..].find(|it: char| it.is_ascii_digit())?;
            let is_in_word = |before: &str| before.ends_with(|it: char| it.is_ascii_alphanumeric());
            if let Some(before) = text[..start].strip_suffix('.')
                && !before.ends_with(|it: char| it.is_alphanumeric() || it == '.')
            {
                start -= 1;
            }
            end = start + length_of_number(&text[start..]);
            let before = &text[..start];
            // As in `H2O` and `m^2`.
            if is_in_word(before) || before.ends_with('^') {
                continue;
            }
            if let Some(before) = before.strip_suffix(JOINERS)
                && before.ends_with(|it: char| it.is_ascii_digit())
            {
                return Some(f64::NAN);
            }
            let parse = |digits: &str| digits.replace(',', "").parse::<f64>().ok();
            let mut size = parse(&text[start..end])?;
            while let Some(rest) = text[end..].strip_prefix('/')
                && let Some(divisor) = parse(&rest[..length_of_number(rest)])
            {
                size /= divisor;
                end += 1 + length_of_number(rest);
            }
            // With two slashes it is a date.
            if text[start..end].matches('/').count() > 1 || size.is_nan() {
                continue;
            }
            let before_sign = before.trim_end_matches(CURRENCIES).strip_suffix(SIGNS);
            // In `3-5` it is a dash.
            let is_negative = before_sign.is_some_and(|it| !is_in_word(it));
            return Some(if is_negative { -size } else { size });
        }
    })
}

/// The length of the number at the start of a text. A comma is part of it only before a group of three digits.
fn length_of_number(text: &str) -> usize {
    let digits = |from: usize| text[from..].bytes().take_while(u8::is_ascii_digit).count();
    let after = |at: usize, mark: &str| {
        text[at..]
            .starts_with(mark)
            .then(|| digits(at + mark.len()))
    };
    let mut end = digits(0);
    if (1..=3).contains(&end) && !text.starts_with('0') {
        while after(end, ",") == Some(3) {
            end += 4;
        }
    }
    for marks in [&["."][..], &["e", "e-", "e+", "E", "E-", "E+"]] {
        let length = |mark: &&str| {
            after(end, mark)
                .filter(|it| *it > 0)
                .map(|it| it + mark.len())
        };
        end += marks.iter().find_map(length).unwrap_or_default();
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_people_write_them() {
        for (text, numbers) in [
            ("It is 42.", &[42.0][..]),
            ("**-$1,234.50**, or −7", &[-1234.5, -7.0]),
            ("3-5 days, 1, 2", &[3.0, 5.0, 1.0, 2.0]),
            ("6.02e23 and 1E-3, 5 eggs, .5", &[6.02e23, 0.001, 5.0, 0.5]),
            ("12 m^2 of H2O...4", &[12.0, 4.0]),
            ("是42个", &[42.0]),
            (
                "–5, 3–4, or 1/5 on 1/5/2024 at $2/h",
                &[-5.0, 3.0, 4.0, 0.2, 2.0],
            ),
        ] {
            assert_eq!(Vec::from_iter(numbers_in(text)), numbers, "{text}");
        }
    }

    #[test]
    fn the_bound_itself_is_within_the_tolerance() {
        let passes = |number, tolerance, answer| {
            let expected = Expected::parse(number, tolerance).unwrap();
            expected.complaint(answer).is_none()
        };
        assert!(passes("1.1", Some("0.1"), "1.2") && passes("1.1", Some("0.1"), "1"));
        assert!(!passes("1.1", Some("0.1"), "1.2001"));
        assert!(passes("-200", Some("1%"), "-198") && !passes("-200", Some("1%"), "-197.9"));
        assert!(passes("1,000", None, "1000.0") && !passes("1e15", None, "1000000000000001"));
        assert!(passes("–$1,234.5", None, "-1234.50") && passes("12 €", None, "12"));
        assert!(!passes("99", None, "19,99 €") && !passes("500", None, "1\u{a0}500"));
        assert!(Expected::parse("9007199254740992", None).is_err());
        for doubtful in [
            "3,14", "0,125", "1 000", "1.234,5", "5k", "", "(1.50)", "1.5-", "- 5", "1/5", "<5",
        ] {
            assert!(Expected::parse(doubtful, None).is_err(), "{doubtful}");
        }
    }
}
