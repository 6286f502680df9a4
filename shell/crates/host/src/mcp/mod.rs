//! Clients of MCP servers. A program runs in the container, as a command does; a URL needs a grant.

mod channel;
mod client;
mod grants;
mod health;
mod mending;
mod protocol;
mod servers;
mod sse;
mod stdio;
mod streamable;
mod web;

pub use self::client::{Client, Exchange, Route};
pub use self::grants::{Asker, GrantedServer, InnerServers};
pub use self::health::Health;
pub use self::servers::{McpServers, Server};
pub use self::stdio::Launcher;
pub use self::web::{HttpServer, HttpSettings};
