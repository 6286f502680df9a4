//! Pulls an image from a registry. Each layer is unpacked as it arrives, so no archive is stored.

mod login;
mod reference;
mod transport;

use std::cell::{Cell, RefCell};
use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_RANGE, RANGE};
use http::{HeaderMap, HeaderValue, StatusCode};
use indicatif::{DecimalBytes, ProgressBar};
use nexus_base::{Deadline, one_line, signals, stderr, text};
use serde::Deserialize;
use url::Url;

use self::reference::{DOCKER_HUB, is_loopback};
pub use self::reference::{Mirror, Reference};
use self::transport::{Reply, Transient, Transport};
use crate::blob::{Blob, Blobs, read_document};
use crate::digest::Digest;
use crate::draft::admit_size;
use crate::manifest::Manifest;
use crate::names::{Name, Record};
use crate::store::Store;
use crate::unpack;

const HUB_SERVER: &str = "registry-1.docker.io";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// How often one blob's download may break off.
const MAX_BREAKS: u32 = 8;

/// One repository on one server.
struct Repository<'a> {
    reference: &'a Reference,
    /// The name that the user logs in to.
    registry: &'a str,
    base: Url,
    transport: Transport,
    authorization: RefCell<Option<HeaderValue>>,
    progress: &'a ProgressBar,
    /// The bytes of layers that have come, and of all that are to.
    fetched: Cell<(u64, u64)>,
}

#[derive(Deserialize)]
struct Refusal {
    errors: Vec<Reason>,
}

#[derive(Deserialize)]
struct Reason {
    message: String,
}

/// Adds the image to the store, and gives a record for it. The caller holds the lock to add.
pub fn pull(
    store: &Store,
    reference: &Reference,
    mirror: Option<&Mirror>,
    deadline: Deadline,
    progress: &ProgressBar,
) -> Result<Record> {
    let pull_from = |registry: &str, base: Url| {
        let is_local = is_loopback(&base);
        let repository = Repository {
            reference,
            registry,
            base,
            transport: Transport { deadline, is_local },
            authorization: RefCell::default(),
            progress,
            fetched: Cell::default(),
        };
        let pulled = repository.pull(store);
        progress.set_message("");
        pulled.with_context(|| format!("cannot pull {reference} from {registry}"))
    };
    let is_of_hub = reference.registry == DOCKER_HUB;
    if let (Some(Mirror(base)), true) = (mirror, is_of_hub) {
        match pull_from(base.authority(), base.clone()) {
            Err(error) if signals::caught().is_none() => {
                progress.suspend(|| stderr::warn(format_args!("{error:#}; trying Docker Hub")));
            }
            outcome => return outcome,
        }
    }
    let server = if is_of_hub {
        HUB_SERVER
    } else {
        &reference.registry
    };
    pull_from(&reference.registry, base_of(server, deadline)?)
}

/// A registry on loopback may have no certificate. One that has refuses a plain request.
fn base_of(server: &str, deadline: Deadline) -> Result<Url> {
    let plain = Url::parse(&format!("http://{server}/"))?;
    let is_local = is_loopback(&plain);
    let probe =
        Transport { deadline, is_local }.send_once(&plain.join("v2/")?, &HeaderMap::new(), None);
    match probe {
        Ok(reply) if reply.status() != StatusCode::BAD_REQUEST => Ok(plain),
        _ => Ok(Url::parse(&format!("https://{server}/"))?),
    }
}

impl Repository<'_> {
    fn pull(&self, store: &Store) -> Result<Record> {
        let reference = self.reference;
        let reply = self.get(&format!("manifests/{}", reference.version), 0)?;
        let bytes = read_document(reply, "its manifest")?;
        let digest = Digest::of(&bytes);
        ensure!(
            reference.digest().is_none_or(|wanted| wanted == digest),
            "the manifest that it gave has the digest {digest}"
        );
        let manifest: Manifest =
            serde_json::from_slice(&bytes).context("its manifest is malformed")?;
        let image = unpack::image(store, self, manifest.contents(self)?)?;
        let name = reference.to_string();
        Ok(Record {
            pulled_as: Some(reference.at(&digest)),
            ..Record::new(Name::Registry(name.clone()), name, image)
        })
    }

    /// Asks for what lies at a path of the repository, from this offset on.
    fn get(&self, path: &str, offset: u64) -> Result<Reply> {
        let name = self.reference.repository.as_str();
        let url = self.base.join(&format!("v2/{name}/{path}"))?;
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES));
        if offset > 0 {
            headers.insert(RANGE, format!("bytes={offset}-").try_into()?);
        }
        let mut send = || {
            headers.extend(
                self.authorization
                    .borrow()
                    .clone()
                    .map(|it| (AUTHORIZATION, it)),
            );
            self.transport.send(&url, &headers, None)
        };
        let mut reply = send()?;
        // A token may also have expired. Only the registry itself may say where a login goes.
        if reply.status() == StatusCode::UNAUTHORIZED
            && reply.origin == url.origin()
            && let answer @ Some(_) = login::answer(&reply, self.transport, (self.registry, name))?
        {
            self.authorization.replace(answer);
            reply = send()?;
        }
        if reply.status().is_success() {
            Ok(reply)
        } else {
            Err(self.explain(reply))
        }
    }

    fn explain(&self, reply: Reply) -> anyhow::Error {
        let (status, registry) = (reply.status(), self.registry);
        let body = read_document(reply, "").unwrap_or_default();
        let reasons = serde_json::from_slice(&body).map_or(Vec::new(), |it: Refusal| it.errors);
        let words = reasons
            .first()
            .map(|it| format!(" ({})", one_line(&text::clip(&it.message))));
        let advice = match status.as_u16() {
            401 | 403 => format!("; check the name, or log in with `docker login {registry}`"),
            404 => "; check the name and the tag".to_owned(),
            429 => format!(
                "; its rate limit is reached, so wait, log in with `docker login {registry}`, or pass --registry-mirror"
            ),
            _ => String::new(),
        };
        anyhow!("it answered {status}{}{advice}", words.unwrap_or_default())
    }
}

impl Blobs for Repository<'_> {
    fn has(&self, _: &Blob) -> bool {
        true
    }

    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        let (digest, size) = blob
            .digest
            .as_ref()
            .zip(blob.size)
            .context("it has no digest")?;
        admit_size(size)?;
        let kind = if blob.is_manifest {
            "manifests"
        } else {
            "blobs"
        };
        let path = format!("{kind}/{digest}");
        let download = Download {
            repository: self,
            reply: Ok(self.get(&path, 0)?),
            path,
            offset: 0,
            breaks: 0,
        };
        Ok(Box::new(download.take(size)))
    }

    fn expect(&self, layers: &[&Blob]) {
        let total = layers
            .iter()
            .filter_map(|it| it.size)
            .fold(0, u64::saturating_add);
        self.fetched.set((0, total));
        if self.progress.is_hidden() && !layers.is_empty() {
            stderr::say(format_args!(
                "pulling {} of {}",
                DecimalBytes(total),
                self.reference
            ));
        }
    }
}

/// A blob, which is asked for again from where it broke off.
struct Download<'a> {
    repository: &'a Repository<'a>,
    path: String,
    /// An error is final.
    reply: Result<Reply, String>,
    offset: u64,
    breaks: u32,
}

impl Download<'_> {
    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            let reply = self.reply.as_mut().map_err(|cause| anyhow!("{cause}"))?;
            match reply.receive(buffer) {
                Ok(0) if self.breaks == MAX_BREAKS => bail!("it is shorter than its manifest says"),
                Ok(0) => {}
                Err(error) if error.is::<Transient>() && self.breaks < MAX_BREAKS => {}
                received => return received,
            }
            self.repository
                .transport
                .pause(Duration::from_millis(250) * self.breaks)?;
            self.breaks += 1;
            let mut reply = self.repository.get(&self.path, self.offset)?;
            if reply.incoming.header(CONTENT_RANGE.as_str()).is_none() {
                io::copy(&mut (&mut reply).take(self.offset), &mut io::sink())?;
            }
            self.reply = Ok(reply);
        }
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.receive(buffer).map_err(|error| {
            let cause = format!("{error:#}");
            self.reply = Err(cause.clone());
            io::Error::other(cause)
        })?;
        self.offset += count as u64;
        let Repository {
            fetched,
            progress,
            reference,
            ..
        } = self.repository;
        if let (before, total @ 1..) = fetched.get() {
            let now = before + count as u64;
            fetched.set((now, total));
            progress.set_message(format!(
                "{reference}: {} of {}",
                DecimalBytes(now),
                DecimalBytes(total)
            ));
        }
        Ok(count)
    }
}
