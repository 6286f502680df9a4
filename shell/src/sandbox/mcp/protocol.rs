//! What is said to a server, whatever carries it.

use nexus_contract::json;
use rmcp::RoleClient;
use rmcp::model::{
    CallToolRequestParams, ClientCapabilities, ClientConfig, GetPromptRequestParams,
    Implementation, JsonObject, Prompt, ProtocolVersion, ReadResourceRequestParams, Resource,
    ResourceTemplate, Tool,
};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt, MergedList,
    RunningService, ServiceError,
};
use rmcp::transport::Transport;
use serde::Serialize;

use crate::effects::mcp::{McpRequest, Wanted};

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

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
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
            resources: Some(
                service
                    .list_all_resources_with_max_pages(MAX_PAGES)
                    .await?
                    .items,
            ),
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
    let mut listing = Listing::default();
    // Some servers have tools and do not say so.
    let tools = service.list_all_tools_with_max_pages(MAX_PAGES).await;
    listing.tools = if has.tools.is_some() {
        tools?.items
    } else {
        unless_refused(tools)?.unwrap_or_default()
    };
    if wanted.resources && has.resources.is_some() {
        listing.resources =
            unless_refused(service.list_all_resources_with_max_pages(MAX_PAGES).await)?;
        let templates = service
            .list_all_resource_templates_with_max_pages(MAX_PAGES)
            .await;
        listing.resource_templates = unless_refused(templates)?.unwrap_or_default();
    }
    if wanted.prompts && has.prompts.is_some() {
        let prompts = service.list_all_prompts_with_max_pages(MAX_PAGES).await;
        listing.prompts = unless_refused(prompts)?.unwrap_or_default();
    }
    Ok(listing)
}

fn unless_refused<T>(
    result: Result<MergedList<T>, ServiceError>,
) -> Result<Option<Vec<T>>, ServiceError> {
    match result {
        Err(ServiceError::McpError(_)) => Ok(None),
        other => other.map(|list| Some(list.items)),
    }
}
