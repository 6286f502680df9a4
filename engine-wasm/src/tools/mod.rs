//! What a model can call.

mod allow_list;
mod arguments;
mod ask_user;
mod delegate;
mod edit;
mod files;
mod front_matter;
pub mod harness;
mod listing;
mod pdf;
mod postures;
mod search;
mod shell;
mod skill_folders;
mod skills;
mod subagent;
mod tool;
mod toolbox;
mod tree;

pub use arguments::Arguments;
pub use ask_user::AskUser;
pub use delegate::Delegate;
pub use edit::EditTools;
pub use files::FileTools;
pub use front_matter::FrontMatter;
pub use pdf::PdfTool;
pub use postures::Postures;
pub use shell::ShellTool;
pub use skills::Skills;
pub use subagent::SubagentTool;
pub use tool::{Action, Invocation, Parameter, Tool, ToolKind};
pub use toolbox::Toolbox;
pub use tree::Tree;
