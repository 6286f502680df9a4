//! The clients, which keep connections for reuse across the whole process.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Mutex;
use std::time::Duration;

use nexus_base::lock;
use reqwest::{Client, Proxy, Url, redirect, retry};

use super::tls;

/// Gateways add their own, and can pass the library's 100.
pub const MAX_HEADERS: usize = 1000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A shared client. One that `needs_tls` has read the trusted certificates, which plain HTTP would pay
/// for in vain.
pub fn client(proxy: Option<&Url>, needs_tls: bool) -> Result<Client, Box<dyn Error>> {
    static CLIENTS: Mutex<BTreeMap<(Option<Url>, bool), Client>> = Mutex::new(BTreeMap::new());
    let mut clients = lock(&CLIENTS);
    let key = (proxy.cloned(), needs_tls);
    if let Some(client) = clients.get(&key) {
        return Ok(client.clone());
    }
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls::config(needs_tls)?)
        .no_proxy()
        // A redirect would carry the key and the conversation to a host that nobody granted.
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .http1_max_headers(MAX_HEADERS)
        .user_agent(concat!("nexus/", env!("CARGO_PKG_VERSION")));
    // A busy server may take longer than the default to read a request.
    #[cfg(target_os = "linux")]
    {
        builder = builder.tcp_user_timeout(None);
    }
    if let Some(proxy) = proxy {
        builder = builder.proxy(Proxy::all(proxy.clone())?);
    }
    Ok(clients.entry(key).or_insert(builder.build()?).clone())
}
