//! What this machine has shown of namespaces. The process remembers it, so that all its runs get the
//! same tier, and a run that calls no tool starts nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use nexus_base::lock;

use crate::spec::ContainerSpec;

#[derive(Clone, Copy)]
pub struct NamespaceSupport {
    pub has_unix_sockets: bool,
}

/// What a probe found. An error says why namespaces could not be set up.
pub type Finding = Result<NamespaceSupport, String>;

/// What a finding holds for: the image and the working folder.
type Key = (Option<String>, Option<PathBuf>);

static FINDINGS: Mutex<BTreeMap<Key, Finding>> = Mutex::new(BTreeMap::new());

fn key(spec: &ContainerSpec) -> Key {
    (spec.image_digest(), spec.workdir.clone())
}

pub fn known(spec: &ContainerSpec) -> Option<Finding> {
    FINDINGS.lock().ok()?.get(&key(spec)).cloned()
}

/// Gives what stands, which is what another run found if that was first.
pub fn note(spec: &ContainerSpec, found: Finding) -> Finding {
    // A failure with an image or a working folder says nothing of the next container.
    if found.is_err() && key(spec) != Key::default() {
        return found;
    }
    let mut findings = lock(&FINDINGS);
    findings.entry(key(spec)).or_insert(found).clone()
}
