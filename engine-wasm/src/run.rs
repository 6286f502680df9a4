//! From a request to its response.

use std::rc::Rc;

use nexus_contract::events::{Part, PastMessage};
use nexus_contract::tally::{ListedCall, RunSummary};

use crate::assembly;
use crate::context::Journal;
use crate::host::{ConfigReport, Failure, Host, Request, Response, Setup, Tokens, ToolCall};

pub fn run(host: Rc<dyn Host>, request: Request, setup: Setup) -> Response {
    let journal = Rc::new(Journal::new(Rc::clone(&host)));
    let (final_assistant_message, error) = match answer(host, &journal, &request, &setup) {
        Ok(answer) => (answer, None),
        Err(failure) => (String::new(), Some(failure)),
    };
    let RunSummary {
        calls,
        tokens,
        latency_ms,
        bill,
        ..
    } = journal.take_summary();
    Response {
        schema: request.schema,
        session_id: Some(setup.id),
        final_assistant_message,
        tool_calls: calls.into_iter().map(tool_call).collect(),
        tokens: Tokens {
            input: tokens.input,
            output: tokens.output,
            cached: bill.usage.cached_tokens,
            reasoning: bill.usage.reasoning_tokens,
        },
        latency_ms,
        metadata: request.metadata,
        error,
        stop_reason: None,
        halted_by: None,
        cost_usd: None,
        checks: None,
        changes: None,
        trajectory: None,
    }
}

/// Runs one turn for each input, and returns the last turn's answer.
fn answer(
    host: Rc<dyn Host>,
    journal: &Rc<Journal>,
    request: &Request,
    setup: &Setup,
) -> Result<String, Failure> {
    let text = request
        .config_inline
        .as_ref()
        .or(setup.config_file.as_ref());
    let config = assembly::load(
        &*host,
        text.map_or("", String::as_str),
        request.config_path.as_deref(),
    )?;
    let mut session = assembly::boot(host, journal, config, request, setup)?.start(request)?;
    let text_input = |text: &String| vec![PastMessage::User(vec![Part::Text(text.clone())])];
    let mut said = match &request.messages[..] {
        [] => text_input(&request.user_input),
        messages => messages.iter().cloned().map(PastMessage::from).collect(),
    };
    let mut follow_ups = setup.follow_ups.iter().map(text_input);
    loop {
        let answer = session.turn(said)?;
        let from_harness = || {
            Some(vec![
                session.next_input(answer.as_ref().filter(|_| setup.is_session)?)?,
            ])
        };
        match follow_ups.next().or_else(from_harness) {
            Some(next) => said = next,
            None => return Ok(answer.unwrap_or_default()),
        }
    }
}

fn tool_call(call: ListedCall) -> ToolCall {
    ToolCall {
        tool: call.tool,
        args: call.args.map(|raw| Box::<str>::from(raw).into()),
        result_summary: call.result_summary,
        duration_ms: call.duration_ms,
    }
}

pub fn check(host: Rc<dyn Host>, text: &str) -> Result<ConfigReport, Failure> {
    let setup = Setup {
        overlay: true,
        ..Setup::default()
    };
    let journal = Rc::new(Journal::new(Rc::clone(&host)));
    let config = assembly::load(&*host, text, None)?;
    Ok(assembly::boot(host, &journal, config, &Request::default(), &setup)?.report())
}
