//! Between the WIT's types and the shell's own.

use super::bindings::wit::{clock, commands, files, grants, http, protocol, session};
use crate::effects::clock::Surroundings;
use crate::effects::commands::{CommandOutput, CommandStatus, Shell, StartCommand};
use crate::effects::files::{Chunk, FileError, FolderEntry};
use crate::effects::grants::{Grant, Refusal};
use crate::effects::http::{
    Api, Azure, Bedrock, Connect, Connected, HttpReply, KeySource, Platform, TransportFault,
    Vendor, Vertex,
};
use crate::failure::{ErrorCode, Failure};
use crate::task::{GoScript, JudgeModel, Task};
use crate::wire::SCHEMA;

/// For records with the same fields. One that either side lacks fails to compile.
macro_rules! same_fields {
    ($($from:path => $to:path { $($field:ident),* })*) => {
        $(impl From<$from> for $to {
            fn from($from { $($field),* }: $from) -> Self {
                Self { $($field: $field.into()),* }
            }
        })*
    };
}

/// For enums with the same variants.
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
    Chunk => files::Chunk { text, bytes, file_size }
    FolderEntry => files::Entry { name, is_dir, size }
    HttpReply => http::HttpReply { status, retry_after_ms, should_retry, body }
    TransportFault => http::TransportFault { message, retryable, ends_streams_badly, billed }
    Connected => http::Connection { endpoint, serves_responses }
    http::Server => Connect { vendor, platform, base_url, key }
    http::Azure => Azure { endpoint, resource, api_version, uses_entra, access_token, tenant_id, client_id, client_secret }
    http::Bedrock => Bedrock { region, bearer_token, access_key_id, secret_access_key, session_token }
    http::Vertex => Vertex { project, location, access_token, key_file }
    commands::Command => StartCommand { script, shell, persistent, working_dir, path_dirs, bare_env, timeout_ms }
    CommandOutput => commands::CommandOutput { stdout, stderr, status, notices }
    Surroundings => clock::Surroundings { date, time, timezone, cwd, session_dir, os }
    protocol::Failure => Failure { code, message }
    GoScript => session::Script { responses, results }
    JudgeModel => session::Judge { model, system_prompt, reply_schema }
}

same_variants! {
    Refusal => grants::Refusal { Ungranted(grant), Missing(cause), Failed(cause) }
    FileError => files::FileError { NotFound, Other(cause) }
    http::Vendor => Vendor { Anthropic, Gemini, Openai }
    http::Api => Api { ChatCompletions, Responses, Messages, Gemini }
    http::Platform => Platform { Direct, Azure(settings), Bedrock(settings), Vertex(settings) }
    http::KeySource => KeySource { Usual, Inline(key), Variable(name) }
    CommandStatus => commands::CommandStatus { Exited(status), TimedOut, NotStarted(cause), OverQuota(quota) }
    commands::Shell => Shell { Sh, Bash }
    protocol::ErrorCode => ErrorCode { InvalidRequest, ConfigLoad, EngineBoot, RunFailed, Timeout, Internal }
}

impl From<Grant> for grants::Grant {
    fn from(grant: Grant) -> Self {
        let kind = match grant {
            Grant::Read(_) => grants::GrantKind::Read,
            Grant::Write(_) => grants::GrantKind::Write,
            Grant::Net(_) => grants::GrantKind::Net,
            Grant::KeyEnv(_) => grants::GrantKind::KeyEnv,
        };
        Self {
            kind,
            flag: grant.flag(),
        }
    }
}

pub fn request(task: &Task, session_id: &str) -> (protocol::Request, session::Setup) {
    let (config_inline, config_file) = match task.config_path {
        Some(_) => (None, Some(task.config.clone())),
        None => (Some(task.config.clone()), None),
    };
    let mut inputs = task.inputs.iter().cloned();
    let request = protocol::Request {
        schema: SCHEMA,
        config_path: task.config_path.clone(),
        config_inline,
        user_input: inputs.next().unwrap_or_default(),
        max_turns: task.max_turns,
        metadata: task
            .metadata
            .as_ref()
            .map(|metadata| metadata.get().to_owned()),
    };
    let setup = session::Setup {
        id: session_id.to_owned(),
        config_file,
        follow_ups: inputs.collect(),
        overlay: task.overlay,
        default_role: task.default_role.clone(),
        script: task.script.clone().map(Into::into),
        judge: task.judge.clone().map(Into::into),
    };
    (request, setup)
}
