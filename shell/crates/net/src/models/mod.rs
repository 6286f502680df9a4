//! Calls to models. The engine names a vendor and a platform and writes a body; the address and the
//! credentials are decided here.

mod call;
mod credentials;
mod endpoint;
mod keyring;
pub mod platforms;
mod reply;
mod streams;

pub use self::call::{CallOutcome, ModelCall};
pub use self::endpoint::Endpoint;
pub use self::keyring::KeyHolder;
