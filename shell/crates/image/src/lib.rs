//! Images: pulled, built by the operator's builder, or read from where they are named. Each layer is
//! verified and unpacked once, into a cache. Nothing in an image is trusted.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod account;
mod blob;
mod builder;
mod cache;
mod compression;
mod config;
mod digest;
mod draft;
mod image;
mod layer;
mod load;
mod manifest;
mod names;
mod owners;
mod prepare;
mod recipe;
mod registry;
mod root_folder;
mod source;
mod sparse;
mod store;
mod transfer;
mod tree;
mod unpack;
mod upkeep;
mod work;

pub use self::account::Account;
pub use self::builder::{Build, Builder, DOCKERFILE};
pub use self::cache::Cache;
pub use self::config::HealthTest;
pub use self::digest::{Digest, Hashing};
pub use self::image::Image;
pub use self::load::{identify, load, note_suite, prepared};
pub use self::prepare::{Made, Order, Preparer, pull};
pub use self::registry::Mirror;
pub use self::upkeep::{Inventory, Pruned, Unwanted};
pub use self::work::{WorkFolder, await_trash};
