//! YAML files that a script wrote, in whole or in part, with a JSON encoder.

use serde::de::DeserializeOwned;

use crate::json;

/// Reads the text as JSON if it is that, and otherwise with `parse`. YAML claims to include JSON,
/// but it refuses surrogate escapes and folds the line breaks that JSON leaves unescaped.
pub fn read<T: DeserializeOwned>(
    text: &str,
    parse: impl Fn(&str) -> serde_yaml::Result<T>,
) -> serde_yaml::Result<T> {
    if text.trim_start().starts_with('{')
        && let Ok(value) = json::from_python(text)
    {
        return Ok(value);
    }
    parse(text).or_else(|error| {
        // Outside double quotes such an escape is plain text, so it is left alone unless it must go.
        if error
            .to_string()
            .contains("invalid Unicode character escape")
        {
            parse(&json::decode_surrogates(text))
        } else {
            Err(error)
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn read(text: &str) -> Value {
        super::read(text, |text| serde_yaml::from_str(text)).unwrap()
    }

    #[test]
    fn json_means_what_it_means_to_python() {
        let text = "{\"a\": \"\\ud83c\\udf75\u{85}\u{7f}\\ud83e\", \"b\": NaN}";
        assert_eq!(
            read(text),
            json!({ "a": "🍵\u{85}\u{7f}\u{fffd}", "b": null })
        );
    }

    #[test]
    fn an_escape_counts_only_in_double_quotes() {
        assert_eq!(read(r#"a: "\ud83c\udf75""#)["a"], "🍵");
        assert_eq!(read(r"a: '\ud83c\udf75'")["a"], r"\ud83c\udf75");
    }
}
