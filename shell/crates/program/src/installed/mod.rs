//! Finds a program that the operator has installed, with all that it needs to run in any image: its
//! interpreter, its packages and the host's libraries. Nothing of it is run on the host.

mod installation;
mod loader;
mod node;
mod place;
mod python;
mod version;

pub use self::installation::Installation;
pub use self::place::place_of;
