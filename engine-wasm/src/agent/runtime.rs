//! The tool loop that every agent shares, and the one place where a model is asked.

use std::rc::Rc;

use nexus_contract::events::{LlmRequest, Origin, ToolName, Usage};

use super::{History, Interrupt, Planner, halt};
use crate::context::Context;
use crate::gates::{Gates, Outgoing};
use crate::providers::{Message, Models, Prompt, Said, ToolChoice};
use crate::text::{Size, Text};
use crate::tools::{Tool, Toolbox};

pub struct Runtime {
    pub(super) context: Context,
    pub(super) toolbox: Toolbox,
    pub(super) gates: Gates,
    pub(super) planner: Option<Rc<Planner>>,
    pub(super) models: Models,
    sections: Text,
    /// 0 is no cap.
    pub(super) max_turns: u64,
    pub(super) main_calls: u64,
    pub(super) tool_calls: u64,
    /// When the running subagent's time is up, in milliseconds since the run began.
    pub(super) cutoff: Option<u64>,
    /// What the innermost loop has used.
    pub(super) used: Used,
}

#[derive(Default)]
pub(super) struct Used {
    pub calls: u64,
    pub usage: Usage,
    pub cost_usd: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing<'a> {
    /// The main agent, which `max_turns` caps.
    Main,
    Subagent {
        spawn_id: &'a str,
        parent_turn: &'a str,
        max_calls: Option<u64>,
    },
    /// A planner or a gate. It gets neither skills nor prompt sections.
    Helper,
}

/// One loop's marching orders.
pub(super) struct Errand<'a> {
    pub source: &'a str,
    pub task_kind: &'a str,
    pub standing: Standing<'a>,
    pub role: &'a str,
    pub prompt: Text,
    pub offers: &'a dyn Fn(&Tool) -> bool,
    /// By iteration. The last one repeats.
    pub choices: &'a [ToolChoice],
    pub concurrency: usize,
    /// A gate's own retry is not held up by the other gates.
    pub gated: bool,
}

impl<'a> Errand<'a> {
    /// An errand of the main agent, with no tools.
    pub fn new(source: &'a str, task_kind: &'a str, role: &'a str, prompt: Text) -> Self {
        Self {
            source,
            task_kind,
            standing: Standing::Main,
            role,
            prompt,
            offers: &|_| false,
            choices: &[],
            concurrency: 1,
            gated: true,
        }
    }
}

/// What stays the same between the requests of one loop.
struct Brief {
    system: Text,
    system_size: Size,
    skills: usize,
    tools: Vec<Rc<Tool>>,
    journaled: bool,
}

impl Runtime {
    pub fn new(
        context: Context,
        models: Models,
        toolbox: Toolbox,
        gates: Gates,
        planner: Option<Planner>,
        sections: Vec<(&str, Text)>,
    ) -> Self {
        let sections = Text::lines(
            sections
                .iter()
                .map(|(id, text)| Text::element("prompt_section", &[("name", id)], text)),
        );
        let (planner, used) = (planner.map(Rc::new), Used::default());
        Self {
            context,
            toolbox,
            gates,
            planner,
            models,
            sections,
            max_turns: 0,
            main_calls: 0,
            tool_calls: 0,
            cutoff: None,
            used,
        }
    }

    fn visible_tools(&self) -> impl Iterator<Item = &Rc<Tool>> {
        self.toolbox
            .tools
            .iter()
            .filter(|tool| self.gates.hider_of(&tool.definition.name).is_none())
    }

    pub fn offered_tools(&self) -> Vec<String> {
        self.visible_tools()
            .map(|tool| tool.definition.name.clone())
            .collect()
    }

    pub fn models_in_use(&self) -> Vec<String> {
        self.models.in_use()
    }

    /// Asks the model and runs its calls, until it replies without any.
    pub(super) fn converse(
        &mut self,
        errand: &Errand,
        history: &mut History,
    ) -> Result<String, Interrupt> {
        let mut brief = self.brief(errand);
        let mut iteration = 0;
        loop {
            if brief.skills != self.context.skills.len() {
                brief = self.brief(errand);
            }
            let said = self.ask(
                errand,
                &mut brief,
                history,
                errand.choices.get(iteration).or(errand.choices.last()),
            )?;
            let outcomes = self.run_calls(errand, &said)?;
            let answer = said.calls.is_empty().then(|| said.text.clone());
            history.push(Message::Assistant(said, outcomes));
            if let Some(answer) = answer {
                return Ok(answer);
            }
            iteration += 1;
        }
    }

    /// Asks once. Calls in the reply are listed as refused.
    pub(super) fn consult(
        &mut self,
        errand: &Errand,
        mut history: History,
    ) -> Result<String, Interrupt> {
        let mut brief = self.brief(errand);
        let said = self.ask(errand, &mut brief, &mut history, None)?;
        self.run_calls(errand, &said)?;
        Ok(said.text)
    }

    fn brief(&self, errand: &Errand) -> Brief {
        let mut system = errand.prompt.clone();
        if errand.standing != Standing::Helper {
            let skills = self
                .context
                .skills
                .iter()
                .map(|(name, text)| Text::element("skill", &[("name", name)], text));
            system = system.paragraph(&Text::lines(skills).within("skill_context"));
            if !self.sections.is_empty() {
                system = system
                    .within("system_instructions")
                    .paragraph(&self.sections);
            }
        }
        let tools = self
            .visible_tools()
            .filter(|tool| (errand.offers)(tool))
            .cloned()
            .collect();
        Brief {
            system_size: Size::of(system.as_str()),
            system,
            skills: self.context.skills.len(),
            tools,
            journaled: false,
        }
    }

    fn ask(
        &mut self,
        errand: &Errand,
        brief: &mut Brief,
        history: &mut History,
        choice: Option<&ToolChoice>,
    ) -> Result<Said, Interrupt> {
        let &Errand {
            source,
            task_kind,
            standing,
            role,
            ..
        } = errand;
        self.check_allowance(standing)?;
        let mut chain = self.models.chain(role);
        if let Some(first) = chain.first_mut().filter(|_| errand.gated) {
            let (helper, size) = (
                standing == Standing::Helper,
                brief.system_size + history.size(),
            );
            let (mut model, price_of) = (first.model.clone(), &|model: &str| {
                self.models.price_of(model)
            });
            self.gates.before_request(
                &mut self.context,
                &mut Outgoing {
                    source,
                    helper,
                    role,
                    model: &mut model,
                    size,
                    price_of,
                },
            )?;
            self.models.retarget(first, model);
        }

        let is_news = !std::mem::replace(&mut brief.journaled, true);
        let system =
            (is_news && !brief.system.is_empty()).then(|| brief.system.journaled_as("system"));
        let mut request = LlmRequest {
            role: role.to_owned(),
            tool_choice: choice.map(ToolChoice::describe),
            tools: is_news.then(|| {
                brief
                    .tools
                    .iter()
                    .map(|tool| ToolName {
                        name: tool.definition.name.clone(),
                    })
                    .collect()
            }),
            window: history.count() as u64,
            messages: system
                .into_iter()
                .chain(history.take_unjournaled())
                .collect(),
            metadata: Origin {
                source: source.to_owned(),
                task_kind: task_kind.to_owned(),
            },
            ..LlmRequest::default()
        };
        let prompt = Prompt {
            system: brief.system.as_str(),
            messages: history.messages(),
            tools: &brief.tools,
            choice,
        };
        let (said, response) = self
            .models
            .call(&mut self.context, &chain, &prompt, &mut request)
            .map_err(Interrupt::Failed)?;

        self.gates.after_response(&request.model, &response);
        self.main_calls += u64::from(standing == Standing::Main);
        self.used.calls += u64::from(standing != Standing::Helper);
        self.used.usage += &response.usage;
        self.used.cost_usd += response.cost_usd;
        if let Standing::Subagent {
            spawn_id,
            parent_turn,
            ..
        } = standing
        {
            self.journal_iteration(spawn_id, parent_turn, &said);
        }
        Ok(said)
    }

    fn check_allowance(&self, standing: Standing) -> Result<(), Interrupt> {
        match standing {
            Standing::Main if self.max_turns > 0 && self.main_calls >= self.max_turns => Err(halt(
                "max_turns",
                format!("the agent used its {} model calls", self.max_turns),
            )),
            Standing::Subagent {
                max_calls: Some(max),
                ..
            } if self.used.calls >= max => Err(halt(
                "worker_max_iterations",
                format!("the worker used its {max} model calls"),
            )),
            _ if self.time_to_cutoff() == Some(0) => Err(halt(
                "nexus.gate.tool_timeout",
                "the subagent ran out of time",
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn time_to_cutoff(&self) -> Option<u64> {
        self.cutoff
            .map(|cutoff| cutoff.saturating_sub(self.context.host.elapsed()))
    }
}
