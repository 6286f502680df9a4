//! Which certificate authorities are trusted.

use ureq::tls::{Certificate, RootCerts};

/// The system's. An image such as `scratch` has none, so there they are Mozilla's, built in.
pub fn trusted() -> RootCerts {
    if system_names_any() {
        return RootCerts::PlatformVerifier;
    }
    let built_in = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    built_in.map(|der| Certificate::from_der(der)).into()
}

/// Reads no certificate, which a run over plain HTTP would pay for in vain.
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
