//! The tools that a server's listing becomes.

use std::collections::BTreeSet;
use std::rc::Rc;

use iri_string::spec::UriSpec;
use iri_string::template::UriTemplateString;
use iri_string::template::simple_context::SimpleContext;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::content::Outcome;
use super::listing::{Item, Listing};
use super::names;
use super::server::Server;
use crate::conversation::ToolSpec;
use crate::host::McpRequest;
use crate::text::Text;
use crate::tools::{Action, Invocation, Parameter, Tool, ToolKind};

pub fn of(server: &Rc<Server>, listing: Listing) -> Vec<Tool> {
    let options = &server.options;
    let is_offered = |tool: &Item| {
        (options.tools.allow.is_empty() || options.tools.allow.contains(&tool.name))
            && !options.tools.deny.contains(&tool.name)
    };
    let mut listed = BTreeSet::new();
    let own = listing
        .tools
        .into_iter()
        .filter(|tool| is_offered(tool) && listed.insert(tool.name.clone()));
    let mut tools: Vec<_> = own.map(|tool| own_tool(server, tool)).collect();
    let Some(mut resources) = listing.resources else {
        return tools;
    };
    if resources.len() as u64 > options.max_resource_tools {
        resources.clear();
    }
    let templates = listing
        .resource_templates
        .iter()
        .filter(|_| options.has_template_tools);
    let for_resources = [lister(server), reader(server)]
        .into_iter()
        .chain(
            resources
                .iter()
                .map(|resource| resource_tool(server, resource)),
        )
        .chain(templates.filter_map(|template| template_tool(server, template)));
    for tool in for_resources {
        // The server's own tool of that name wins.
        if !tools.iter().any(|own| own.spec.name == tool.spec.name) {
            tools.push(tool);
        }
    }
    tools
}

fn spec(server: &Server, name: &str, item: &Item, parameters: Map<String, Value>) -> ToolSpec {
    ToolSpec::foreign(
        names::tool(&server.name, name),
        item.about().to_owned(),
        parameters,
    )
}

fn own_tool(server: &Rc<Server>, mut tool: Item) -> Tool {
    let parameters = std::mem::take(&mut tool.input_schema);
    let (spec, server) = (
        spec(server, &tool.name, &tool, parameters),
        Rc::clone(server),
    );
    Tool::from_spec(ToolKind::Foreign, spec, async move |call| {
        let request = McpRequest::CallTool((tool.name.clone(), call.argument_json()));
        fetch(&server, call, "tools/call", &request).await
    })
}

fn lister(server: &Rc<Server>) -> Tool {
    #[derive(Serialize)]
    struct Listed<'a> {
        #[serde(skip_serializing_if = "str::is_empty")]
        description: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        mime_type: &'a str,
        name: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        title: &'a str,
        uri: &'a str,
    }

    let name = names::tool(&server.name, "list_resources");
    let about = Text::ours(format!(
        "List the resources of the MCP server {}.",
        server.name
    ));
    let server = Rc::clone(server);
    Tool::new(ToolKind::Foreign, &name, &about, [], async move |call| {
        let asked =
            server.ask::<Listing>(call.context, &McpRequest::ListResources, call.time_limit);
        let Some(listing) = asked.await else {
            return Ok(Action::OverTimeLimit(Text::default()));
        };
        let listing = listing.map_err(|cause| format!("mcp resources/list: {cause}"))?;
        let listed = listing.resources.iter().flatten().map(|item| Listed {
            description: &item.description,
            mime_type: &item.mime_type,
            name: &item.name,
            title: &item.title,
            uri: &item.uri,
        });
        let listed = json!({ "resources": Vec::from_iter(listed) });
        Ok(Action::output(Text::given(format!("{listed:#}"))))
    })
}

fn reader(server: &Rc<Server>) -> Tool {
    let name = names::tool(&server.name, "read_resource");
    let about = Text::ours(format!(
        "Read a resource of the MCP server {}.",
        server.name
    ));
    let (uri, server) = (
        Parameter::required("uri", "string", "The resource's URI."),
        Rc::clone(server),
    );
    Tool::new(ToolKind::Foreign, &name, &about, [uri], async move |call| {
        read(&server, call, call.arguments.required("uri")?.to_owned()).await
    })
}

fn resource_tool(server: &Rc<Server>, resource: &Item) -> Tool {
    let name = format!("resource__{}", names::resource_slug(resource));
    let spec = spec(server, &name, resource, Map::new());
    let (server, uri) = (Rc::clone(server), resource.uri.clone());
    Tool::from_spec(ToolKind::Foreign, spec, async move |call| {
        read(&server, call, uri.clone()).await
    })
}

/// The tool for a template, or `None` if that is not one of RFC 6570.
fn template_tool(server: &Rc<Server>, item: &Item) -> Option<Tool> {
    let template = UriTemplateString::try_from(item.uri.as_str()).ok()?;
    let variables = template
        .variables()
        .map(|name| (name.as_str().to_owned(), json!({ "type": "string" })));
    let properties: Map<_, _> = variables.collect();
    let required: Vec<_> = properties.keys().cloned().collect();
    let parameters = [
        ("properties", properties.into()),
        ("required", required.clone().into()),
    ];
    let parameters = parameters.map(|(key, value)| (key.to_owned(), value));
    let name = format!("template__{}", names::resource_slug(item));
    let (spec, server) = (
        spec(server, &name, item, Map::from_iter(parameters)),
        Rc::clone(server),
    );
    Some(Tool::from_spec(
        ToolKind::Foreign,
        spec,
        async move |call| {
            let mut values = SimpleContext::new();
            for name in &required {
                match call.arguments.0.get(name) {
                    Some(Value::String(text)) => values.insert(name, text.as_str()),
                    Some(number @ Value::Number(_)) => values.insert(name, number.to_string()),
                    _ => None,
                };
            }
            let uri = template
                .expand::<UriSpec, _>(&values)
                .map_err(|error| format!("mcp.client: {error}"))?;
            read(&server, call, uri.to_string()).await
        },
    ))
}

async fn read(server: &Server, call: &Invocation<'_>, uri: String) -> Result<Action, String> {
    fetch(
        server,
        call,
        "resources/read",
        &McpRequest::ReadResource(uri),
    )
    .await
}

async fn fetch(
    server: &Server,
    call: &Invocation<'_>,
    method: &str,
    request: &McpRequest,
) -> Result<Action, String> {
    match server
        .ask::<Outcome>(call.context, request, call.time_limit)
        .await
    {
        Some(Ok(outcome)) => Ok(Action::Done(outcome.into())),
        Some(Err(cause)) => Err(format!("mcp {method}: {cause}")),
        None => Ok(Action::OverTimeLimit(Text::default())),
    }
}
