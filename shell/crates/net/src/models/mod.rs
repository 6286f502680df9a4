//! Calls to models. The engine or the gateway names a vendor and a platform and gives a body; the
//! address and the credentials are decided here.

mod call;
mod credentials;
mod endpoint;
mod keyring;
pub mod platforms;
mod reply;
mod streams;

pub use self::call::ModelCall;
pub use self::endpoint::{CallOutcome, Endpoint, PreparedCall};
pub use self::keyring::KeyHolder;
pub use self::streams::{Listener, StreamEvent};
