use std::cmp::Reverse;
use std::collections::BTreeMap;

use ::glob::Pattern;

use super::{Gate, Gates, TimeLimit};
use crate::config::Span;
use crate::glob;
use crate::plugin::{Boot, Invalid, Plugin};

settings! {
    /// Ends a command, a subagent or a question that takes too long.
    pub struct ToolTimeout {
        default_timeout: Span = Span::seconds(30),
        /// By name or glob. An exact name wins, then the longest glob.
        per_tool: BTreeMap<String, Span>,
    }
}

struct ToolTimeLimits {
    /// The longest first.
    per_tool: Vec<(Pattern, TimeLimit)>,
    default: TimeLimit,
}

impl Plugin for ToolTimeout {
    type Part = Gates;

    fn install(self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        let limit = |key: &str, Span(limit)| {
            if limit.is_zero() {
                return Err(Invalid::new(key, "must be more than 0"));
            }
            Ok(TimeLimit {
                limit,
                key: boot.path(key),
            })
        };
        let mut per_tool = Vec::new();
        for (name, span) in self.per_tool {
            let key = format!("per_tool.{name}");
            let pattern = Pattern::new(&glob::name_syntax(&name))
                .map_err(|error| Invalid::new(&key, error))?;
            per_tool.push((pattern, limit(&key, span)?));
        }
        per_tool.sort_by_key(|(pattern, _)| Reverse(pattern.as_str().len()));
        let default = limit("default_timeout", self.default_timeout)?;
        gates.add(boot, ToolTimeLimits { per_tool, default });
        Ok(())
    }
}

impl Gate for ToolTimeLimits {
    fn time_limit(&self, tool: &str) -> Option<TimeLimit> {
        let exact = self
            .per_tool
            .iter()
            .find(|(pattern, _)| pattern.as_str() == tool);
        let found = exact.or_else(|| {
            self.per_tool
                .iter()
                .find(|(pattern, _)| pattern.matches(tool))
        });
        Some(found.map_or(&self.default, |(_, limit)| limit).clone())
    }
}
