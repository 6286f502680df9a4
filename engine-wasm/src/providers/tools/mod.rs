//! Tools as a model is offered them. Names and schemas are mended here on the way out, and calls on
//! the way back, so that all else knows a tool only as it was declared.

mod complaint;
mod keywords;
mod schema;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use nexus_contract::events::AskedCall;
use nexus_contract::json;
use serde::Serialize;
use serde_json::Value;

pub use self::complaint::ToolComplaint;
use super::rules::{PLAINEST, Rules};
use crate::conversation::ToolSpec;

#[derive(Serialize)]
pub struct Declaration {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    #[serde(skip)]
    pub has_free_schema: bool,
    #[serde(skip)]
    own_name: String,
    /// The parameters that the model knows by another name: their own, and that one.
    #[serde(skip)]
    aliases: Vec<(String, String)>,
}

impl Declaration {
    /// `Err` says why the tool cannot be declared.
    fn new(tool: &ToolSpec, rules: &Rules) -> Result<Self, String> {
        let mut declared = Self {
            name: rules.tool_name.mend(&tool.name),
            description: tool.description.clone(),
            parameters: tool.parameters.clone(),
            has_free_schema: tool.has_free_schema,
            own_name: tool.name.clone(),
            aliases: Vec::new(),
        };
        if tool.has_free_schema {
            let mended = schema::mend(declared.parameters, rules)?;
            (declared.parameters, declared.aliases) = (mended.schema.into(), mended.aliases);
            let described = tool.description.chars().chain(mended.remark.chars());
            declared.description = described.take(rules.max_description_chars).collect();
        }
        Ok(declared)
    }

    /// A call's arguments as the model knows them.
    pub fn aliased<'a>(&self, arguments: &'a str) -> Cow<'a, str> {
        if self.aliases.is_empty() {
            return arguments.into();
        }
        let alias_of = |key: &str| self.aliases.iter().find(|(own, _)| own == key);
        json::rename_keys(arguments, |key| Some(&alias_of(key)?.1)).into()
    }

    fn restore(&self, call: &mut AskedCall) {
        call.name.clone_from(&self.own_name);
        if !self.aliases.is_empty() {
            let own_of = |key: &str| self.aliases.iter().find(|(_, alias)| alias == key);
            call.arguments = json::rename_keys(&call.arguments, |key| Some(&own_of(key)?.0));
        }
    }
}

/// The tools of one request.
#[derive(Default)]
pub struct Offer(pub Vec<Rc<Declaration>>);

impl Offer {
    pub fn find(&self, own_name: &str) -> Option<&Declaration> {
        let found = self.0.iter().find(|tool| tool.own_name == own_name);
        found.map(Rc::as_ref)
    }

    /// Makes a model's call one of the tool as it was declared.
    pub fn restore(&self, call: &mut AskedCall) {
        if let Some(tool) = self.0.iter().find(|tool| tool.name == call.name) {
            tool.restore(call);
        }
    }
}

/// How one model has been offered each tool, by the tool's own name. `None` is left out.
#[derive(Default)]
pub struct Declarations(RefCell<BTreeMap<String, Option<Rc<Declaration>>>>);

impl Declarations {
    /// `tell` gets a line for each tool that is newly left out.
    pub fn offer(&self, tools: &[&ToolSpec], rules: &Rules, tell: impl Fn(&str)) -> Offer {
        let mut known = self.0.borrow_mut();
        let declared = tools.iter().filter_map(|tool| {
            let declare = || Declaration::new(tool, rules).map(Rc::new);
            let declare = || declare().map_err(|why| tell(&left_out(tool, &why))).ok();
            known
                .entry(tool.name.clone())
                .or_insert_with(declare)
                .clone()
        });
        Offer(declared.collect())
    }

    /// Makes a refused declaration plainer, or else leaves the tool out. Gives a line for the user.
    pub fn retreat(&self, tools: &[&ToolSpec], refused: &Declaration, why: &str) -> Option<String> {
        let tool = tools.iter().find(|tool| tool.name == refused.own_name)?;
        if self.make_plainer(tool, refused) {
            let name = &tool.name;
            return Some(format!(
                "it refuses the tool `{name}`, which gets a plainer schema: {why}"
            ));
        }
        self.0.borrow_mut().insert(tool.name.clone(), None);
        Some(left_out(tool, why))
    }

    /// Makes every declaration plainer. Gives a line for the user, unless none could be.
    pub fn simplify(&self, tools: &[&ToolSpec], offer: &Offer, why: &str) -> Option<String> {
        let changed = tools.iter().filter(|tool| {
            let offered = offer.find(&tool.name);
            offered.is_some_and(|offered| self.make_plainer(tool, offered))
        });
        let count = changed.count();
        (count > 0)
            .then(|| format!("it refuses some tool's schema, so {count} get plainer ones: {why}"))
    }

    fn make_plainer(&self, tool: &ToolSpec, refused: &Declaration) -> bool {
        match Declaration::new(tool, &PLAINEST) {
            Ok(plainer) if json::to_text(&plainer) != json::to_text(refused) => {
                self.0
                    .borrow_mut()
                    .insert(tool.name.clone(), Some(plainer.into()));
                true
            }
            _ => false,
        }
    }
}

fn left_out(tool: &ToolSpec, why: &str) -> String {
    format!("the tool `{}` is left out: {why}", tool.name)
}
