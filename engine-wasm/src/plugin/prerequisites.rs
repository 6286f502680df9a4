//! What only a real model or a real tool needs from the machine.

use crate::host::{Host, McpServer, Refusal, Root, ServerId, WORKSPACE};

pub trait Prerequisites {
    fn read_prompt(&self, path: &str) -> Result<String, Refusal>;
    fn open_tool_folder(&self, path: &str, writable: bool) -> Result<Root, Refusal>;
    fn describe_environment(&self) -> Result<String, String>;
    /// Declares a server, or gives `None` if none is to start.
    fn declare_mcp(&self, server: &McpServer) -> Option<Result<ServerId, Vec<Refusal>>>;
}

pub struct Required<'a>(pub &'a dyn Host);

impl Prerequisites for Required<'_> {
    fn read_prompt(&self, path: &str) -> Result<String, Refusal> {
        self.0.read_text(path)
    }

    fn open_tool_folder(&self, path: &str, writable: bool) -> Result<Root, Refusal> {
        self.0.open_root(path, writable)
    }

    fn describe_environment(&self) -> Result<String, String> {
        self.0.describe_environment()
    }

    fn declare_mcp(&self, server: &McpServer) -> Option<Result<ServerId, Vec<Refusal>>> {
        Some(self.0.declare_mcp(server))
    }
}

/// The prerequisites of a run in which recorded replies and results stand in for the models and the tools.
pub struct Waived;

impl Prerequisites for Waived {
    fn read_prompt(&self, _: &str) -> Result<String, Refusal> {
        Ok(String::new())
    }

    fn open_tool_folder(&self, _: &str, _: bool) -> Result<Root, Refusal> {
        Ok(WORKSPACE)
    }

    fn describe_environment(&self) -> Result<String, String> {
        Ok(String::new())
    }

    fn declare_mcp(&self, _: &McpServer) -> Option<Result<ServerId, Vec<Refusal>>> {
        None
    }
}
