//! The one place that decides which credentials may go to which server.
//!
//! The operator's usual variables go only to the server that the operator chose: the platform's
//! own, or where the operator's variables move it. A server that the config names needs
//! `--allow-net`, and gets only the config's own keys and the variables of `--allow-key-env`.

use nexus_base::{Failure, variable};
use nexus_grants::Grants;
use nexus_record::effects::grants::{Grant, Refusal};
use nexus_record::effects::http::KeySource;

use crate::address::Address;

/// What a keyring needs of the run that it serves.
pub trait KeyHolder {
    /// Has the secret scrubbed from all that the run says from now on.
    fn conceal(&mut self, secret: &str);
    fn warn(&mut self, message: &str);
    /// A file that the config names. It is read outside the journal, since it holds a key.
    fn read_granted(&mut self, path: &str) -> Result<Result<String, Refusal>, Failure>;
}

/// Finds one provider's credentials. It notes each grant that is lacking and carries on, so that one error can list them all.
pub struct Keyring<'a> {
    grants: &'a Grants,
    run: &'a mut dyn KeyHolder,
    /// False until [`Self::choose_server`] says otherwise.
    server_is_operators: bool,
    lacking: Vec<Grant>,
    /// Usual variables that the config's own server does not get.
    withheld: Vec<String>,
    /// Variables that the config names, and that are not set.
    unset: Vec<String>,
    host_fault: Option<Failure>,
}

pub struct Key {
    pub value: String,
    /// The variable that held it, unless the config did.
    pub variable: Option<String>,
}

impl Key {
    pub fn is_from(&self, name: &str) -> bool {
        self.variable.as_deref() == Some(name)
    }
}

impl<'a> Keyring<'a> {
    pub fn new(grants: &'a Grants, run: &'a mut dyn KeyHolder) -> Self {
        Self {
            grants,
            run,
            server_is_operators: false,
            lacking: Vec::new(),
            withheld: Vec::new(),
            unset: Vec::new(),
            host_fault: None,
        }
    }

    /// Comes before any key is looked up.
    pub fn choose_server(
        &mut self,
        operators: Option<Address>,
        configs: Option<Address>,
    ) -> Option<Address> {
        self.server_is_operators = configs.is_none() || configs == operators;
        if let Some(address) = &configs
            && !self.server_is_operators
        {
            self.require_server(address);
        }
        configs.or(operators)
    }

    pub fn require_server(&mut self, Address { host, port, .. }: &Address) {
        if !self.grants.admits_server(host, *port) {
            self.lacking.push(Grant::Net(format!("{host}:{port}")));
        }
    }

    /// Whether the usual variables may be used with no grant.
    pub fn is_open(&self) -> bool {
        self.server_is_operators || self.grants.allow_all
    }

    /// A secret, which is scrubbed from all that the run says from now on.
    pub fn secret(&mut self, source: &KeySource, usual: &[&str]) -> Option<Key> {
        let key = self.value(source, usual)?;
        self.conceal(&key.value);
        Some(key)
    }

    pub fn conceal(&mut self, secret: &str) {
        self.run.conceal(secret);
    }

    /// A part of a credential that is no secret, such as a tenant's id. The same rules apply.
    pub fn value(&mut self, source: &KeySource, usual: &[&str]) -> Option<Key> {
        match source {
            KeySource::Inline(value) => Some(Key {
                value: value.trim().to_owned(),
                variable: None,
            }),
            KeySource::Usual => usual
                .iter()
                .filter(|name| variable(name).is_some())
                .find_map(|name| self.read(name, true)),
            KeySource::Variable(name) => self.read(name, usual.contains(&name.as_str())),
        }
    }

    fn read(&mut self, name: &str, is_usual: bool) -> Option<Key> {
        let grants = self.grants;
        let name = name.to_owned();
        if grants.allow_all || grants.key_variables.contains(&name) || is_usual && self.is_open() {
            match variable(&name) {
                Some(value) => {
                    let variable = Some(name);
                    return Some(Key { value, variable });
                }
                None => self.unset.push(name),
            }
        } else if is_usual {
            self.withheld.push(name);
        } else {
            self.lacking.push(Grant::KeyEnv(name));
        }
        None
    }

    pub fn read_granted(&mut self, path: &str) -> Result<String, Refusal> {
        self.run.read_granted(path).unwrap_or_else(|fault| {
            let refusal = Refusal::Failed(fault.message.clone());
            self.host_fault = Some(fault);
            Err(refusal)
        })
    }

    /// Judges a search that found no credentials. A config's own server may need none.
    pub fn nothing_found(&mut self, what: &str, advice: &str) -> Result<(), Refusal> {
        if !self.withheld.is_empty() {
            let names = self.withheld.join(" and ");
            let flags = self
                .withheld
                .drain(..)
                .map(|name| Grant::KeyEnv(name).flag());
            let flags = flags.collect::<Vec<_>>().join(" ");
            self.run.warn(&format!(
                "the config's own server gets no key; to send it {names}, pass {flags}"
            ));
            Ok(())
        } else if !self.unset.is_empty() {
            let names = self.unset.join(" and ");
            Err(Refusal::Missing(format!("there is no {what}; set {names}")))
        } else if self.server_is_operators {
            Err(Refusal::Missing(format!("there is no {what}; {advice}")))
        } else {
            Ok(())
        }
    }

    /// Gives what was found, unless a grant is lacking.
    pub fn settle<T>(self, found: Result<T, Refusal>) -> Result<Result<T, Vec<Refusal>>, Failure> {
        if let Some(fault) = self.host_fault {
            return Err(fault);
        }
        let mut refusals: Vec<_> = self.lacking.into_iter().map(Refusal::Ungranted).collect();
        match found {
            Ok(found) if refusals.is_empty() => return Ok(Ok(found)),
            Ok(_) => {}
            Err(Refusal::Missing(_)) if !refusals.is_empty() => {}
            Err(refusal) => refusals.push(refusal),
        }
        Ok(Err(refusals))
    }
}
