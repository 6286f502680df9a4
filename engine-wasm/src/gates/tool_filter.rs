use super::{Gate, Gates};
use crate::config::Strings;
use crate::plugin::{Boot, Invalid, Plugin};

settings! {
    /// Hides tools from the model, and refuses a call to a hidden one.
    pub struct ToolFilter {
        /// If not empty, only these remain, and `exclude` is not read.
        include: Strings,
        /// The names of the tools to hide.
        exclude: Strings,
    }
}

impl Plugin for ToolFilter {
    type Part = Gates;

    fn install(self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        gates.add(boot, self);
        Ok(())
    }
}

impl Gate for ToolFilter {
    fn offers(&self, tool: &str) -> bool {
        let lists = |names: &Strings| names.as_slice().iter().any(|name| name == tool);
        if self.include.as_slice().is_empty() {
            !lists(&self.exclude)
        } else {
            lists(&self.include)
        }
    }
}
