use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

settings! {
    /// Adds facts about the run to the system prompt. They are read once, at boot.
    pub struct Dynvars {
        date: bool,
        time: bool,
        timezone: bool,
        /// The folder that `nexus` was started in.
        cwd: bool,
        session_dir: bool,
        os: bool,
    }
}

impl Plugin for Dynvars {
    type Part = ();

    fn install(self, boot: &mut Boot, (): &mut ()) -> Result<(), Invalid> {
        let around = boot.host.look_around();
        let facts = [
            (self.date, "Date: ", around.date),
            (self.time, "Time: ", around.time),
            (self.timezone, "Timezone: ", around.timezone),
            (self.cwd, "Working directory: ", around.cwd),
            (self.session_dir, "Session directory: ", around.session_dir),
            (self.os, "OS: ", around.os),
        ];
        let wanted = facts.iter().filter(|(wanted, ..)| *wanted);
        let lines =
            Text::lines(wanted.map(|(_, label, value)| Text::ours(*label).then_given(value)));
        if !lines.is_empty() {
            boot.sections.push((
                "nexus.system.dynvars",
                Text::element("system-context", &[], &lines),
            ));
        }
        Ok(())
    }
}
