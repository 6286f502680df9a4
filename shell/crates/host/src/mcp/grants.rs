//! What a config may give a server, and where it may look for one.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use http::{HeaderMap, HeaderName, HeaderValue};
use nexus_base::variable;
use nexus_contract::secrets::is_credential;
use nexus_environment::{HostView, Site};
use nexus_grants::KEY_VARIABLES;
use nexus_net::Address;
use nexus_record::effects::grants::{Grant, Refusal};
use nexus_record::effects::mcp::{self, Templates, Transport};

use super::web::HttpSettings;
use crate::reporter::Reporter;

const LOOPBACK_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"];

/// A server whose grants are all there, with its variables filled in.
#[derive(Clone)]
pub enum GrantedServer {
    Program(Program),
    Streamable(HttpSettings),
    Sse(HttpSettings),
}

#[derive(Clone)]
pub struct Program {
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Program,
    Header,
}

/// The run that declares a server.
pub struct Asker<'a> {
    pub view: &'a HostView,
    pub reporter: &'a mut Reporter,
    pub inner: &'a InnerServers,
}

/// A task's own servers, which are reached from its container and need no grant.
#[derive(Default)]
pub struct InnerServers {
    pub urls: Vec<String>,
    pub site: Site,
}

impl InnerServers {
    fn address_of(&self, url: &str, host: &str) -> Option<Ipv4Addr> {
        if !url.starts_with("http://") || self.urls.iter().all(|inner| inner != url) {
            return None;
        }
        let site = &self.site;
        let is_in_trial =
            |it: &Ipv4Addr| it.is_loopback() || *it == site.address || site.peers.contains(it);
        match site.names.iter().find(|(name, _)| name == host) {
            Some((_, IpAddr::V4(address))) => Some(*address).filter(is_in_trial),
            _ => LOOPBACK_NAMES
                .contains(&host)
                .then_some(Ipv4Addr::LOCALHOST),
        }
    }
}

struct Review<'a> {
    asker: Asker<'a>,
    refusals: Vec<Refusal>,
}

impl GrantedServer {
    pub fn check(transport: &Transport, asker: Asker) -> Result<Self, Vec<Refusal>> {
        let mut review = Review {
            asker,
            refusals: Vec::new(),
        };
        let granted = match transport {
            Transport::Stdio(program) => review.program(program).map(Self::Program),
            Transport::Http(address) => review.settings(address).map(Self::Streamable),
            Transport::Sse(address) => review.settings(address).map(Self::Sse),
        };
        match granted {
            Ok(granted) if review.refusals.is_empty() => return Ok(granted),
            Ok(_) => {}
            Err(refusal) => review.refusals.push(refusal),
        }
        Err(review.refusals)
    }
}

impl Review<'_> {
    fn program(&mut self, program: &mcp::Program) -> Result<Program, Refusal> {
        let mut variables = BTreeMap::from_iter(self.fill_all(&program.env, Destination::Program));
        for name in &program.passthrough {
            variables.insert(
                name.clone(),
                self.value_or_refuse(name, name, Destination::Program, None),
            );
        }
        let is_usable = |name: &String, value: &String| {
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
        };
        if let Some((name, _)) = variables.iter().find(|(name, it)| !is_usable(name, it)) {
            let cause = format!("env: {name:?} cannot be a variable");
            return Err(Refusal::Failed(cause));
        }
        let words = [&program.command]
            .into_iter()
            .chain(&program.args)
            .cloned()
            .collect();
        Ok(Program { words, variables })
    }

    fn settings(
        &mut self,
        mcp::Address { url, headers }: &mcp::Address,
    ) -> Result<HttpSettings, Refusal> {
        let Address { host, port, .. } = Address::parse("url", url)?;
        let inside = self.asker.inner.address_of(url, &host);
        if inside.is_none() && !self.asker.view.grants.admits_server(&host, port) {
            self.refusals
                .push(Refusal::Ungranted(Grant::Net(format!("{host}:{port}"))));
        }
        let header = |(name, value): (String, String)| {
            let parsed = HeaderName::try_from(&name)
                .ok()
                .zip(HeaderValue::try_from(value).ok());
            parsed.ok_or_else(|| {
                Refusal::Failed(format!(
                    "headers: {name:?} or its value cannot be in a header"
                ))
            })
        };
        let headers = self
            .fill_all(headers, Destination::Header)
            .into_iter()
            .map(header);
        Ok(HttpSettings {
            url: url.clone(),
            headers: headers.collect::<Result<HeaderMap, _>>()?,
            inside: inside.map(|address| SocketAddrV4::new(address, port)),
        })
    }

    fn fill_all(&mut self, templates: &Templates, destination: Destination) -> Templates {
        let fill = |(name, template): &(String, String)| {
            (name.clone(), self.fill(name, template, destination))
        };
        templates.iter().map(fill).collect()
    }

    /// Replaces `${NAME}`, and `${NAME:-default}` as Harbor has it. Other text stays.
    fn fill(&mut self, key: &str, mut rest: &str, destination: Destination) -> String {
        let mut filled = String::new();
        while let Some((before, opened)) = rest.split_once("${") {
            filled += before;
            let (inside, after) = opened.split_once('}').unwrap_or_default();
            let (name, default) = inside
                .split_once(":-")
                .map_or((inside, None), |(name, default)| (name, Some(default)));
            let is_word = name
                .chars()
                .all(|letter| matches!(letter, 'A'..='Z' | '0'..='9' | '_'));
            if is_word && name.starts_with(|first: char| !first.is_ascii_digit()) {
                filled += &self.value_or_refuse(key, name, destination, default);
                rest = after;
            } else {
                filled += "${";
                rest = opened;
            }
        }
        filled + rest
    }

    /// Goes on after a refusal, so that one error can list them all. `key` names where the value goes.
    fn value_or_refuse(
        &mut self,
        key: &str,
        name: &str,
        destination: Destination,
        default: Option<&str>,
    ) -> String {
        let value = self.value_of(name, destination, default);
        let value = value
            .map_err(|refusal| self.refusals.push(refusal))
            .unwrap_or_default();
        if is_credential(key, &value) {
            self.asker.reporter.secrets.add(&value);
        }
        value
    }

    fn value_of(
        &mut self,
        name: &str,
        destination: Destination,
        default: Option<&str>,
    ) -> Result<String, Refusal> {
        let Asker { view, reporter, .. } = &mut self.asker;
        let grants = &view.grants;
        let is_among = |granted: &[String]| granted.iter().any(|it| it == name);
        let is_granted_key = destination == Destination::Header && is_among(&grants.key_variables);
        let value = variable(name);
        if is_granted_key {
            // The operator has let configs send it to a granted server.
        } else if KEY_VARIABLES.contains(&name) || is_among(&grants.key_variables) {
            return Err(Refusal::Failed(format!(
                "${{{name}}} is a key of the operator's, which no such server gets; give it a token of its own, under --allow-env"
            )));
        } else if !grants.allow_all && !view.passes_variable(name) {
            let grant = match destination {
                Destination::Program => Grant::Env,
                Destination::Header => Grant::KeyEnv,
            };
            return default
                .map(String::from)
                .ok_or_else(|| Refusal::Ungranted(grant(name.to_owned())));
        } else if value
            .as_ref()
            .is_some_and(|value| grants.secrets().is_key(value))
        {
            return Err(Refusal::Failed(format!(
                "${{{name}}} holds a key of the operator's, which no such server gets"
            )));
        }
        Ok(value.or(default.map(String::from)).unwrap_or_else(|| {
            reporter.warn(&format!(
                "{name} is not set, so an MCP server gets nothing in place of ${{{name}}}"
            ));
            String::new()
        }))
    }
}
