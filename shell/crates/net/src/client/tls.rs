//! Which certificate authorities are trusted.

use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

/// Trusts the system's. An image such as `scratch` has none, so there they are Mozilla's, built in.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange; its successor adds a long C build"
)]
pub fn config(trusts_any: bool) -> Result<ClientConfig, rustls::Error> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    if trusts_any && system_names_any() {
        return Ok(builder.with_platform_verifier()?.with_no_client_auth());
    }
    let mut roots = RootCertStore::empty();
    let built_in = webpki_root_certs::TLS_SERVER_ROOT_CERTS;
    if trusts_any {
        roots.add_parsable_certificates(built_in.iter().cloned());
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

fn system_names_any() -> bool {
    // A variable that leads nowhere is an error, and no reason to trust more than it names.
    let is_told = [openssl_probe::ENV_CERT_FILE, openssl_probe::ENV_CERT_DIR]
        .into_iter()
        .any(|name| std::env::var_os(name).is_some());
    if is_told || !cfg!(target_os = "linux") {
        return true;
    }
    let found = openssl_probe::probe();
    let mut listings = found.cert_dir.iter().flat_map(|folder| folder.read_dir());
    found.cert_file.is_some() || listings.any(|mut listing| listing.next().is_some())
}
