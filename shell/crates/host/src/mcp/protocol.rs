//! What is said to a server, whatever carries it.

use nexus_contract::json;
use nexus_record::effects::mcp::{McpRequest, Wanted};
use rmcp::RoleClient;
use rmcp::model::{
    CallToolRequestParams, ClientCapabilities, ClientConfig, ClientRequest, GetPromptRequestParams,
    Implementation, JsonObject, ListPromptsRequest, ListResourceTemplatesRequest,
    ListResourcesRequest, ListToolsRequest, PaginatedRequestParams, Prompt, ProtocolVersion,
    ReadResourceRequestParams, Resource, ResourceTemplate, ServerResult, Tool,
};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt,
    RunningService, ServiceError,
};
use rmcp::transport::Transport;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_PAGES: usize = 1000;

pub type Service = RunningService<RoleClient, ClientConfig>;

/// The handshake comes first: a current server refuses it cleanly, but an old one may crash at a
/// `server/discover`, or never answer. A server may keep to the era of its first request, so
/// each attempt has a transport of its own.
pub async fn connect<T: Transport<RoleClient> + 'static>(
    transport: impl Fn() -> T,
) -> Result<Service, Box<ClientInitializeError>> {
    let client = Implementation::new("nexus.mcp.client", env!("CARGO_PKG_VERSION"));
    let client = ClientConfig::new(ClientCapabilities::default(), client)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    let service = match client
        .clone()
        .serve_with_lifecycle(transport(), ClientLifecycleMode::Initialize)
        .await
    {
        Err(refusal @ ClientInitializeError::JsonRpcError(_)) => {
            let preferred_versions = vec![ProtocolVersion::LATEST];
            let discovered = client.serve_with_lifecycle(
                transport(),
                ClientLifecycleMode::Discover { preferred_versions },
            );
            discovered
                .await
                .map_err(|error| ClientInitializeError::LegacyFallbackFailed {
                    discover: error.into(),
                    fallback: refusal.into(),
                })
        }
        other => other,
    }?;
    // A model that reads twice must see what the server has now.
    service
        .set_response_cache_config(ClientCacheConfig::disabled())
        .await;
    Ok(service)
}

/// The Python SDK of the earlier versions crashes when a request is cancelled.
pub fn takes_cancellations(service: &Service) -> bool {
    let first = ProtocolVersion::V_2025_11_25;
    service
        .peer_info()
        .is_some_and(|info| info.protocol_version.as_str() >= first.as_str())
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<String>,
    tools: Vec<Tool>,
    resources: Option<Vec<Resource>>,
    resource_templates: Vec<ResourceTemplate>,
    prompts: Vec<Prompt>,
}

/// Gives the result as JSON.
pub async fn ask(service: &Service, request: McpRequest) -> Result<String, ServiceError> {
    let object = |text: &str| serde_json::from_str::<JsonObject>(text).unwrap_or_default();
    Ok(match request {
        McpRequest::Open(wanted) => json::to_text(&list(service, wanted).await?),
        McpRequest::ListResources => json::to_text(&Listing {
            resources: Some(resources(service).await?),
            ..Listing::default()
        }),
        McpRequest::ReadResource(uri) => json::to_text(
            &service
                .read_resource(ReadResourceRequestParams::new(uri))
                .await?,
        ),
        McpRequest::CallTool((name, arguments)) => {
            let call = CallToolRequestParams::new(name).with_arguments(object(&arguments));
            json::to_text(&service.call_tool(call).await?)
        }
        McpRequest::GetPrompt((name, arguments)) => {
            let prompt = GetPromptRequestParams::new(name).with_arguments(object(&arguments));
            json::to_text(&service.get_prompt(prompt).await?)
        }
    })
}

async fn list(service: &Service, wanted: Wanted) -> Result<Listing, ServiceError> {
    let has = service
        .peer_info()
        .map(|info| info.capabilities.clone())
        .unwrap_or_default();
    let mut listing = Listing {
        instructions: service.peer_info().and_then(|it| it.instructions.clone()),
        ..Listing::default()
    };
    let tools = all_pages(service, ListToolsRequest::with_param, "tools").await;
    // Some servers have tools and do not say so.
    listing.tools = if has.tools.is_some() {
        tools?
    } else {
        unless_refused(tools)?.unwrap_or_default()
    };
    if wanted.resources && has.resources.is_some() {
        listing.resources = unless_refused(resources(service).await)?;
        let templates = all_pages(
            service,
            ListResourceTemplatesRequest::with_param,
            "resourceTemplates",
        );
        listing.resource_templates = unless_refused(templates.await)?.unwrap_or_default();
    }
    if wanted.prompts && has.prompts.is_some() {
        let prompts = all_pages(service, ListPromptsRequest::with_param, "prompts");
        listing.prompts = unless_refused(prompts.await)?.unwrap_or_default();
    }
    Ok(listing)
}

async fn resources(service: &Service) -> Result<Vec<Resource>, ServiceError> {
    all_pages(service, ListResourcesRequest::with_param, "resources").await
}

/// Unlike `rmcp`'s own, this ends at an empty cursor too, as servers written in Go send one.
async fn all_pages<T: DeserializeOwned, R: Into<ClientRequest>>(
    service: &Service,
    request: fn(PaginatedRequestParams) -> R,
    key: &str,
) -> Result<Vec<T>, ServiceError> {
    let (mut all, mut cursor) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let request = request(PaginatedRequestParams::default().with_cursor(cursor));
        let mut page = match service.send_request(request.into()).await? {
            // Go may leave an empty list out, and what remains reads as a call's result.
            ServerResult::CallToolResult(it) if it.content.is_empty() => return Ok(all),
            page => serde_json::json!(page),
        };
        let items = serde_json::from_value::<Vec<T>>(page[key].take());
        all.extend(items.map_err(|_| ServiceError::UnexpectedResponse)?);
        cursor = page["nextCursor"]
            .as_str()
            .filter(|it| !it.is_empty())
            .map(String::from);
        if cursor.is_none() {
            return Ok(all);
        }
    }
    Err(ServiceError::ListPaginationExceeded {
        max_pages: MAX_PAGES,
    })
}

fn unless_refused<T>(result: Result<T, ServiceError>) -> Result<Option<T>, ServiceError> {
    match result {
        Err(ServiceError::McpError(_)) => Ok(None),
        other => other.map(Some),
    }
}
