//! What a model can call.

mod allow_list;
mod ask_user;
mod files;
pub mod harness;
mod shell;
mod skills;
mod subagent;
mod tool;
mod toolbox;
mod tree;

pub use ask_user::AskUser;
pub use files::FileTools;
pub use shell::ShellTool;
pub use skills::Skills;
pub use subagent::SubagentTool;
pub use tool::{Action, Arguments, Delegation, Invocation, Parameter, Tool, ToolKind};
pub use toolbox::Toolbox;
