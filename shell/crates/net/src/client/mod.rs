//! Plain HTTP: connections, proxies, trust and bodies. It knows nothing of grants or keys.

mod error;
mod pool;
mod proxy;
mod request;
mod tls;
mod tunnel;

pub use self::error::HttpError;
pub use self::pool::MAX_HEADERS;
pub use self::request::{Incoming, forward, send, send_directly, send_over};
pub use self::tunnel::OperatorsProxy;
