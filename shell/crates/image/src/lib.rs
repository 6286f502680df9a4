//! Images: built by the operator's builder or read from where they are named, verified, and
//! unpacked once into a cache. Nothing in one is trusted.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod account;
mod builder;
mod cache;
mod compression;
mod digest;
mod image;
mod layer;
mod load;
mod manifest;
mod owners;
mod root_folder;
mod source;
mod tree;

pub use self::account::Account;
pub use self::builder::{Builder, DOCKERFILE, Made};
pub use self::cache::{Cache, Cleared};
pub use self::image::Image;
pub use self::load::{identify, load};
pub use self::manifest::HealthTest;
