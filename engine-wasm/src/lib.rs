//! The agent engine. It runs as a WASI component and can do nothing but compute: every effect
//! is a call on [`host::Host`], which the shell checks and records.

#![cfg_attr(test, allow(clippy::unwrap_used))]

#[macro_use]
mod config;

mod agent;

mod assembly;
mod component;
mod context;
mod conversation;
mod dynvars;
mod executor;
mod gates;
mod glob;
mod host;
mod io_test;
mod mcp;
mod memory;
mod plugin;
mod providers;
mod routing;
mod run;
#[cfg(test)]
mod tests;
mod text;
mod tools;

pub use component::Exports;
pub use host::Guest;
