//! What a model can call. A tool checks its arguments and says what should happen; the agent's
//! loop carries that out.

mod allow_list;
mod ask_user;
mod files;
mod shell;
mod skills;
mod tool;
mod toolbox;
mod tree;

pub use ask_user::AskUser;
pub use files::FileTools;
pub use shell::{Shell, command_outcome};
pub use skills::Skills;
pub use tool::{Action, Arguments, Delegation, Invocation, Parameter, Tool};
pub use toolbox::Toolbox;
