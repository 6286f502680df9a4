//! Between the WIT's types and the shell's own.

use nexus_base::{Cause, Failure, HOST_FAULT};
use nexus_contract::events::{Image, Part, PastCall, PastMessage, Place};
use nexus_contract::json;
use nexus_record::effects::clock::Surroundings;
use nexus_record::effects::commands::{CommandOutput, CommandStatus, Shell, StartCommand};
use nexus_record::effects::files::{
    Chunk, Contrast, Difference, Edited, FileError, FolderEntry, HostFolder, Lines, Matches,
    NearMiss, Replace,
};
use nexus_record::effects::grants::{Grant, Refusal};
use nexus_record::effects::harness::{Ask, Reply};
use nexus_record::effects::http::{
    Api, Azure, Bedrock, Connect, Connected, HttpReply, KeySource, Platform, TransportFault,
    Vendor, Vertex,
};
use nexus_record::effects::mcp::{Address, Declare, McpRequest, Program, Transport, Wanted};
use nexus_record::effects::search::{Found, Hit, Query, Standing};
use nexus_record::wire::Schema;
use nexus_record::{
    Effort, GoScript, JudgeModel, RunInput, Sampling, Schema2Input, TaskServer, TaskTransport,
};

use super::bindings::wit::{
    clock, commands, files, grants, harness, http, journal, mcp, protocol, session,
};

use super::bindings::matcher::exports::nexus::engine::searcher;

/// Converts between records with the same fields. One that either side lacks fails to compile.
macro_rules! same_fields {
    ($($from:path => $to:path { $($field:ident),* })*) => {
        $(impl From<$from> for $to {
            fn from($from { $($field),* }: $from) -> Self {
                Self { $($field: $field.into()),* }
            }
        })*
    };
}

/// Converts between enums with the same variants.
macro_rules! same_variants {
    ($($from:path => $to:path { $($variant:ident $(($value:ident))?),* })*) => {
        $(impl From<$from> for $to {
            fn from(from: $from) -> Self {
                type From = $from;
                match from {
                    $(From::$variant $(($value))? => Self::$variant $(($value.into()))?),*
                }
            }
        })*
    };
}

same_fields! {
    Chunk => files::Chunk { text, bytes, file_size, is_utf8 }
    Lines => files::Lines { shown, total, is_utf8 }
    files::Edit => Replace { root, beneath, path, old_text, new_text, all }
    Matches => files::Matches { count, lines, is_utf8 }
    Difference => files::Difference { contrast, line, in_file, in_text }
    files::Query => Query { pattern, is_literal, ignores_case, glob, context, first_only, obeys_gitignore, max_bytes }
    Query => searcher::Query { pattern, is_literal, ignores_case, glob, context, first_only, obeys_gitignore, max_bytes }
    journal::Place => Place { conversation, depth }
    searcher::Hit => Hit { line, text, is_context }
    Hit => files::Hit { line, text, is_context }
    FolderEntry => files::Entry { name, is_dir, size }
    HttpReply => http::HttpReply { status, retry_after_ms, should_retry, body }
    TransportFault => http::TransportFault { message, retryable, ends_streams_badly, billed }
    Connected => http::Connection { endpoint, serves_responses }
    http::Server => Connect { vendor, platform, base_url, key }
    http::Azure => Azure { endpoint, resource, api_version, uses_entra, access_token, tenant_id, client_id, client_secret }
    http::Bedrock => Bedrock { region, bearer_token, access_key_id, secret_access_key, session_token }
    http::Vertex => Vertex { project, location, access_token, key_file }
    commands::Command => StartCommand { script, shell, persistent, working_dir, path_dirs, bare_env, timeout_ms, max_stream_bytes }
    CommandOutput => commands::CommandOutput { stdout, stderr, stdout_bytes, stderr_bytes, status, notices }
    Surroundings => clock::Surroundings { date, time, timezone, cwd, session_dir, os, utc }
    Image => protocol::Image { url, detail }
    mcp::McpServer => Declare { name, transport }
    mcp::Program => Program { command, args, env, passthrough }
    mcp::Address => Address { url, headers }
    mcp::Wanted => Wanted { resources, prompts }
    GoScript => session::Script { responses, results }
    JudgeModel => session::Judge { model, system_prompt, reply_schema }
}

same_variants! {
    Refusal => grants::Refusal { Ungranted(grant), Missing(cause), Failed(cause) }
    FileError => files::FileError { NotFound, Other(cause) }
    Edited => files::Edited { Replaced(matches), Ambiguous(matches), Absent(miss) }
    Contrast => files::Contrast { WhiteSpace, Composition, Invisible, LookAlike }
    searcher::Standing => Standing { Wanted, Unwanted, Ignored }
    http::Vendor => Vendor { Anthropic, Gemini, Openai }
    http::Api => Api { ChatCompletions, Responses, Messages, Gemini }
    http::Platform => Platform { Direct, Azure(settings), Bedrock(settings), Vertex(settings) }
    http::KeySource => KeySource { Usual, Inline(key), Variable(name) }
    CommandStatus => commands::CommandStatus { Exited(status), TimedOut, NotStarted(cause), OverQuota(quota) }
    Part => protocol::Part { Text(text), Image(image) }
    Effort => protocol::Effort { None, Minimal, Low, Medium, High, Xhigh, Max }
    mcp::Transport => Transport { Stdio(program), Http(address), Sse(address) }
    mcp::McpRequest => McpRequest { Open(wanted), ListResources, ReadResource(uri), CallTool(call), GetPrompt(prompt) }
    commands::Shell => Shell { Sh, Bash }
    protocol::Cause => Cause { ConfigLoad, Config, MissingGrant, AgentError, ContextOverflow, PolicyBlock, ProviderKey, ProviderCredit, RateLimit, ProviderOutage, ProviderRefusal }
}

impl From<NearMiss> for files::NearMiss {
    fn from(
        NearMiss {
            line,
            difference,
            is_utf8,
        }: NearMiss,
    ) -> Self {
        Self {
            line,
            difference: difference.map(Into::into),
            is_utf8,
        }
    }
}

impl From<Grant> for grants::Grant {
    fn from(grant: Grant) -> Self {
        let kind = match grant {
            Grant::Read(_) => grants::GrantKind::Read,
            Grant::Write(_) => grants::GrantKind::Write,
            Grant::Net(_) => grants::GrantKind::Net,
            Grant::KeyEnv(_) => grants::GrantKind::KeyEnv,
            Grant::Env(_) => grants::GrantKind::Env,
        };
        Self {
            kind,
            flag: grant.flag(),
        }
    }
}

pub fn all<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(T::into).collect()
}

impl From<HostFolder> for files::HostFolder {
    fn from(HostFolder { path, entries }: HostFolder) -> Self {
        Self {
            path,
            entries: all(entries),
        }
    }
}

impl From<Found> for files::Found {
    fn from(found: Found) -> Self {
        let files = found
            .files
            .into_iter()
            .map(|(path, hits)| (path, all(hits)));
        Self {
            files: files.collect(),
            searched: found.searched,
            not_text: found.not_text,
            ignored: found.ignored,
            unread: found.unread,
            is_complete: found.is_complete,
        }
    }
}

impl From<protocol::Failure> for Failure {
    fn from(failure: protocol::Failure) -> Self {
        let mut message = failure.message;
        // A harness of schema 1 knows a fault of the host by these words alone.
        if message.starts_with(HOST_FAULT) {
            message.insert_str(0, "the engine claims a ");
        }
        Self::new(failure.cause.into(), message)
    }
}

impl From<harness::Question> for Ask {
    fn from(question: harness::Question) -> Self {
        match question {
            harness::Question::Call((name, arguments)) => Self::Call { name, arguments },
            harness::Question::Answer(answer) => Self::Answer(answer),
        }
    }
}

impl From<Reply> for harness::HarnessReply {
    fn from(reply: Reply) -> Self {
        match reply {
            Reply::Output(output) => Self::Output(output),
            Reply::Illustrated(parts) => Self::Illustrated(all(parts)),
            Reply::Failure(output) => Self::Failure(output),
            Reply::User(parts) => Self::User(all(parts)),
            Reply::End => Self::End,
        }
    }
}

impl From<PastMessage> for protocol::Message {
    fn from(said: PastMessage) -> Self {
        match said {
            PastMessage::System(text) => Self::System(text),
            PastMessage::User(parts) => Self::User(all(parts)),
            PastMessage::Assistant(reply) => Self::Assistant(protocol::PastReply {
                text: reply.text,
                calls: all(reply.calls),
            }),
        }
    }
}

impl From<PastCall> for protocol::PastCall {
    fn from(PastCall { call, result }: PastCall) -> Self {
        Self {
            id: call.id,
            name: call.name,
            arguments: call.arguments,
            result,
        }
    }
}

impl From<Sampling> for protocol::Sampling {
    fn from(sampling: Sampling) -> Self {
        Self {
            temperature: sampling.temperature,
            top_p: sampling.top_p,
            seed: sampling.seed,
            reasoning_effort: sampling.reasoning_effort.map(Into::into),
            max_tokens: sampling.max_tokens,
        }
    }
}

impl From<TaskServer> for mcp::McpServer {
    fn from(server: TaskServer) -> Self {
        let address = mcp::Address {
            url: server.url,
            headers: server.headers.into_iter().collect(),
        };
        let transport = match server.transport {
            TaskTransport::Sse => mcp::Transport::Sse(address),
            TaskTransport::StreamableHttp => mcp::Transport::Http(address),
            TaskTransport::Stdio => mcp::Transport::Stdio(mcp::Program {
                command: server.command,
                args: server.args,
                env: Vec::new(),
                passthrough: Vec::new(),
            }),
        };
        Self {
            name: server.name,
            transport,
        }
    }
}

pub fn request(input: &RunInput, session_id: &str) -> (protocol::Request, session::Setup) {
    let (config_inline, config_file) = match input.config_path {
        Some(_) => (None, Some(input.config.clone())),
        None => (Some(input.config.clone()), None),
    };
    let mut inputs = input.inputs.iter().cloned();
    let (schema, extras) = match &input.extras {
        Some(extras) => (Schema::Two, &**extras),
        None => (Schema::One, &Schema2Input::default()),
    };
    let tools = extras.tools.iter().map(|tool| protocol::Tool {
        name: tool.name.clone(),
        description: tool.description.clone(),
        parameters: json::to_text(&tool.parameters),
    });
    let request = protocol::Request {
        schema: schema as u32,
        config_path: input.config_path.clone(),
        config_inline,
        user_input: inputs.next().unwrap_or_default(),
        max_turns: input.max_turns,
        metadata: input
            .metadata
            .as_ref()
            .map(|metadata| metadata.get().to_owned()),
        messages: all(extras.messages.clone()),
        model: extras.model.clone(),
        sampling: extras.sampling.clone().map(Into::into),
        workspace: None,
        image: None,
        workdir: None,
        files: None,
        checks: None,
        tests: None,
        tools: tools.collect(),
    };
    let setup = session::Setup {
        id: session_id.to_owned(),
        config_file,
        follow_ups: inputs.collect(),
        overlay: input.overlay,
        default_role: input.default_role.clone(),
        script: input.script.clone().map(Into::into),
        judge: input.judge.clone().map(Into::into),
        is_session: extras.is_session,
        mcp_servers: all(input.mcp_servers.clone()),
    };
    (request, setup)
}
