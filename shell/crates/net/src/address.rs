//! Where requests go, and the names that may become part of that.

use http::Uri;
use nexus_base::variable;
use nexus_record::effects::grants::Refusal;

/// An API's root.
#[derive(Clone, PartialEq)]
pub struct Address {
    /// The scheme and the authority.
    origin: String,
    /// The path, with no slash at its end.
    pub path: String,
    query: Option<String>,
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Parses a URL. `name` is the setting or the variable that holds the URL.
    pub fn parse(name: &str, url: &str) -> Result<Self, Refusal> {
        Self::of(url).ok_or_else(|| {
            Refusal::Failed(format!(
                "{name} must be an http or https URL with no user name, such as http://localhost:8080/v1"
            ))
        })
    }

    /// The address in the first of these variables that is set.
    pub fn from_variables(names: &[&str]) -> Result<Option<Self>, Refusal> {
        let mut set = names
            .iter()
            .filter_map(|name| Some((name, variable(name)?)));
        let first = set.next();
        first.map(|(name, url)| Self::parse(name, &url)).transpose()
    }

    fn of(url: &str) -> Option<Self> {
        let uri: Uri = url.parse().ok()?;
        let (scheme, authority) = (uri.scheme_str()?, uri.authority()?);
        let default_port = [("https", 443), ("http", 80)]
            .into_iter()
            .find(|(name, _)| *name == scheme)?
            .1;
        // Nothing but a host and a port, so that what is checked is what is dialled.
        let port = match authority.as_str().strip_prefix(authority.host())? {
            "" => default_port,
            rest => rest.strip_prefix(':')?.parse().ok()?,
        };
        Some(Self {
            origin: format!("{scheme}://{authority}"),
            path: uri.path().trim_end_matches('/').to_owned(),
            query: uri.query().map(String::from),
            host: authority.host().to_owned(),
            port,
        })
    }

    /// Users give a root, a whole endpoint or something between. This drops the first ending that fits.
    pub fn without_ending(mut self, endings: &[&str]) -> Self {
        let root = endings.iter().find_map(|it| self.path.strip_suffix(it));
        self.path.truncate(root.map_or(self.path.len(), str::len));
        self
    }

    /// A URL beneath it. `rest` is a path, and may have a query.
    pub fn url(&self, rest: &str) -> String {
        let Self { origin, path, .. } = self;
        match &self.query {
            None => format!("{origin}{path}{rest}"),
            Some(query) if rest.contains('?') => format!("{origin}{path}{rest}&{query}"),
            Some(query) => format!("{origin}{path}{rest}?{query}"),
        }
    }
}

/// Lets a name into a URL only if it cannot leave its place there.
pub fn plain_name<'a>(what: &str, name: &'a str) -> Result<&'a str, String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._@:".contains(letter);
    if name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.chars().all(is_plain) {
        Ok(name)
    } else {
        Err(format!(
            "{what} must start with a letter or a digit, and hold only those and `-._@:`"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_can_hide_the_real_destination() {
        for url in [
            "h/v1",
            "ftp://h",
            "http://granted@other",
            "http://h:1@h",
            "http://h:99999",
        ] {
            assert!(Address::of(url).is_none(), "{url}");
        }
        for name in ["", "..", "a/../b", "a?b", "a#", "a%2f"] {
            assert!(plain_name("it", name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_base_urls_query_is_kept() {
        let address = Address::of("https://h:1/v1/?a=b").unwrap();
        assert_eq!(address.url("/x"), "https://h:1/v1/x?a=b");
        assert_eq!(address.url("/x?c=d"), "https://h:1/v1/x?c=d&a=b");
    }
}
