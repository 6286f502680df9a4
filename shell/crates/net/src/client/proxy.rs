//! Which proxy a request takes, by curl's reading of the variables.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use nexus_base::variable;
use reqwest::Url;

pub const SOCKS_PORT: u16 = 1080;
const SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

fn either_case(name: &str) -> Option<String> {
    variable(name).or_else(|| variable(&name.to_uppercase()))
}

pub fn port_of(uri: &Uri) -> u16 {
    let is_secure = uri.scheme_str() == Some("https");
    let usual = if is_secure { 443 } else { 80 };
    uri.port_u16().unwrap_or(usual)
}

/// The library's own lookup lets the upper-case name win, and takes no port or `*` in `no_proxy`.
pub fn choose(uri: &Uri) -> Result<Option<Url>, String> {
    let for_scheme = format!("{}_proxy", uri.scheme_str().unwrap_or_default());
    let set = [for_scheme.as_str(), "all_proxy"]
        .into_iter()
        .find_map(|name| Some((name, either_case(name)?)));
    let exemptions = either_case("no_proxy").unwrap_or_default();
    match set {
        Some(_) if is_exempt(&exemptions, uri.host().unwrap_or_default(), port_of(uri)) => Ok(None),
        Some((name, url)) => parse(&url).map(Some).ok_or_else(|| {
            format!(
                "the {name} variable is not a proxy's URL, such as http://proxy:3128 or socks5h://proxy:1080"
            )
        }),
        None => Ok(None),
    }
}

fn parse(text: &str) -> Option<Url> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let scheme = if scheme == "socks" { "socks5" } else { scheme };
    let url = Url::parse(&format!("{scheme}://{rest}")).ok()?;
    (SCHEMES.contains(&url.scheme()) && url.has_host()).then_some(url)
}

fn is_exempt(exemptions: &str, host: &str, port: u16) -> bool {
    let host = bare(host);
    let entries = exemptions.split(|letter: char| letter == ',' || letter.is_whitespace());
    entries.filter(|entry| !entry.is_empty()).any(|entry| {
        let (pattern, only_port) = split_port(entry);
        only_port.is_none_or(|only| only == port) && covers(&bare(pattern), &host)
    })
}

fn bare(name: &str) -> String {
    name.trim_matches(['.', '[', ']']).to_ascii_lowercase()
}

/// An IPv6 address needs brackets to have a port.
fn split_port(entry: &str) -> (&str, Option<u16>) {
    match entry.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => port
            .parse()
            .map_or((entry, None), |port| (host, Some(port))),
        _ => (entry, None),
    }
}

fn covers(pattern: &str, host: &str) -> bool {
    // curl has only the lone `*`. Other programs read `10.*` and `*.test`, and so users write them.
    if let Some(prefix) = pattern.strip_suffix('*') {
        return host.starts_with(prefix);
    }
    if let Some(suffix) = pattern.strip_prefix('*') {
        return host.ends_with(suffix);
    }
    match host.parse::<IpAddr>() {
        Ok(address) => match pattern.parse::<IpNet>() {
            Ok(range) => range.contains(&address),
            Err(_) => pattern.parse() == Ok(address),
        },
        Err(_) => host
            .strip_suffix(pattern)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_covers_itself_and_the_names_beneath_it() {
        for entry in [
            "models.test",
            ".Models.test",
            "models.test.",
            "a, b models.test",
        ] {
            assert!(is_exempt(entry, "models.test", 1), "{entry}");
            assert!(is_exempt(entry, "eu.MODELS.test.", 1), "{entry}");
            assert!(!is_exempt(entry, "othermodels.test", 1), "{entry}");
        }
        assert!(!is_exempt(", ,.", "models.test", 1));
    }

    #[test]
    fn an_address_is_covered_by_itself_or_its_range() {
        assert!(is_exempt("10.0.0.0/8", "10.2.3.4", 1));
        assert!(!is_exempt("10.0.0.0/16,2.3.4", "10.2.3.4", 1));
        assert!(is_exempt("0:0::1", "[::1]", 1));
        assert!(is_exempt("fd00::/8", "[fd12::7]", 1));
        assert!(!is_exempt("127.0.0.0/8", "localhost", 1));
    }

    #[test]
    fn a_port_narrows_an_entry() {
        for (entry, host) in [("a.test:80", "a.test"), ("[::1]:80", "[::1]")] {
            assert!(is_exempt(entry, host, 80) && !is_exempt(entry, host, 81));
        }
    }

    #[test]
    fn a_star_stands_for_anything() {
        assert!(is_exempt("*", "a.test", 1) && is_exempt("10.*", "10.2.3.4", 1));
        assert!(is_exempt("*.test", "a.test", 1) && !is_exempt("*.test", "attest", 1));
    }
}
