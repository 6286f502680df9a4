//! Runs a program once, with the gateway open for as long as it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use nexus_base::{Cause, Failure, Warnings};
use nexus_container::protocol::{Command, MAX_OUTPUT_BYTES};
use nexus_contract::events::{Author, Event, Input, Output, Place, Turn};
use nexus_contract::json;
use nexus_contract::secrets::Secrets;
use nexus_environment::program_files::STATE_FOLDER;
use nexus_environment::{Container, MAX_ARGUMENT_BYTES, commands, network};
use nexus_gateway::variables::{self, Variable};
use nexus_gateway::{Calls, Client, Gateway, vendor_name, vendor_of};
use nexus_grading::CommandResult;
use nexus_host::run::NewRun;
use nexus_host::{FinishedRun, note_connections};
use nexus_record::Limits;
use nexus_record::effects::commands::{CommandOutput, CommandStatus};
use nexus_record::journal::{PROGRAM_EXIT, RunEnd, Writer};
use nexus_record::wire::Response;

use crate::description::Answer;
use crate::launch::Launch;
use crate::template::{Placeholder, Template};

pub struct ProgramRun {
    pub response: Response,
    pub run: FinishedRun,
    /// Its output, or both ends of a very long one.
    pub printed: String,
    /// What is left of its limits.
    pub left: Limits,
}

pub fn execute(
    launch: &Launch,
    run: NewRun,
    container: &mut Container,
) -> Result<ProgramRun, Failure> {
    let (input, settings, folder, deadline) = run;
    let instruction = input.inputs.concat();
    let mut journal = Writer::start(folder.events.clone(), &folder.id);
    let secrets = launch.models.secrets();
    let content = instruction.clone();
    write(
        &mut journal,
        &secrets,
        Event::Input(Input {
            content,
            parts: Vec::new(),
        }),
    )?;
    write(&mut journal, &secrets, Event::TurnStart(Turn::default()))?;

    let (listener, models) = (container.listen()?, Arc::clone(&launch.models));
    let gateway = Gateway::open(
        listener,
        network::max_flows(),
        models,
        settings.limits,
        journal,
    )?;
    let command = command(launch, &secrets.scrub(&instruction), &gateway, container)?;
    let output = commands::run_until(container, command, deadline.time_left(), &|| {
        gateway.must_stop()
    });
    let is_late = !output
        .as_ref()
        .is_ok_and(|it| !matches!(it.status, CommandStatus::TimedOut));
    let mut calls = gateway.close(Client::Program, is_late);

    let (secrets, mut warnings) = (
        launch.models.secrets(),
        Warnings::new(input.label.as_deref()),
    );
    calls
        .denials
        .iter()
        .for_each(|denial| warnings.write(&secrets.scrub(&denial.message)));
    let name = &launch.program.given;
    if !calls.has_reached_model {
        warnings.write(&format!("{name} had no reply from its model"));
    }
    let mut printed = String::new();
    let answer = output.and_then(|output| {
        let (answer, mut result) = conclude(launch, output, &calls, deadline.check())?;
        printed = std::mem::take(&mut result.whole_output);
        calls
            .journal
            .write_own(PROGRAM_EXIT, &secrets.scrubbed_json(json::to_text(&result)))?;
        let content = secrets.scrub(&answer?).into_owned();
        if let Some(refusal) = &calls.refusal {
            let cause = secrets.scrub(&refusal.message);
            warnings.write(&format!(
                "{name} exited 0, but its last call failed: {cause}"
            ));
        }
        let said = Output {
            content: content.clone(),
            role: Author::Assistant,
            ..Output::default()
        };
        write(&mut calls.journal, &secrets, Event::Output(said)).map(|()| content)
    });
    let answer =
        answer.map_err(|failure| Failure::new(failure.cause, secrets.scrub(&failure.message)));
    // A fault of the disk shows at the last line.
    drop(write(
        &mut calls.journal,
        &secrets,
        Event::TurnEnd(Turn::default()),
    ));
    note_connections(container, &mut calls.journal, |warning| {
        warnings.write(warning)
    });

    let end = RunEnd {
        cuts_call_short: calls.cuts_call_short,
        ..RunEnd::from(Ok(answer))
    };
    let (mut summary, end) = calls.journal.finish(end);
    let answer = end.into_result(&mut summary);
    let response = Response::new(
        Some(folder.id.clone()),
        summary,
        answer,
        input.metadata.clone(),
    );
    let run = FinishedRun {
        config: Some(secrets.scrub(&input.config).into_owned()),
        isolation: container.tier(),
        image: settings.container.image.clone(),
        has_named_files: false,
        search_paths: Vec::new(),
        limits: settings.limits,
        secrets,
        input,
        folder,
    };
    run.describe_if_kept(&response);
    Ok(ProgramRun {
        response,
        run,
        printed,
        left: calls.left,
    })
}

fn write(journal: &mut Writer, secrets: &Secrets, event: Event) -> Result<(), Failure> {
    journal
        .write_event(
            Place::default(),
            &event,
            &secrets.scrubbed_json(event.to_json()),
        )
        .map(drop)
}

fn command(
    launch: &Launch,
    instruction: &str,
    gateway: &Gateway,
    container: &mut Container,
) -> Result<Command, Failure> {
    let (description, vendor) = (&launch.program.description, vendor_of(&launch.model));
    let base_url = Variable::base_url(vendor)
        .map(|it| gateway.value_of(it))
        .unwrap_or_default();
    let fill = |template: &Template| {
        template.fill(|placeholder| match placeholder {
            Placeholder::BaseUrl => &base_url,
            Placeholder::Instruction => instruction,
            Placeholder::Model => &launch.model.model,
            Placeholder::State => STATE_FOLDER,
            Placeholder::Token => gateway.token(),
            Placeholder::Vendor => vendor_name(vendor),
        })
    };
    let mut words = Vec::from_iter(description.command.iter().map(fill));
    if let (Some(at), Some(Ok(installation))) = (
        description.place_of_installed(),
        &launch.program.installation,
    ) {
        words.splice(at..=at, installation.words(container));
    }
    let own = BTreeMap::from_iter(
        description
            .env
            .iter()
            .map(|(name, value)| (name.clone(), fill(value))),
    );
    let lengths = words
        .iter()
        .map(String::len)
        .chain(own.iter().map(|(name, value)| name.len() + 1 + value.len()));
    if lengths.max() > Some(MAX_ARGUMENT_BYTES) || instruction.contains('\0') {
        let cause = "a program cannot be given a word of over 128 KiB, or with a nul; shorten the instruction, or put it in a file";
        return Err(Failure::new(Cause::Setup, cause));
    }
    let mut command = commands::of_words(container, &words, &container.workdir());
    command
        .variables
        .extend(gateway.past_proxy(&command.variables));
    let usual = variables::ALL.into_iter().filter(|it| it.is_usual);
    command.variables.extend(
        usual
            .map(|it| (it.name.to_owned(), gateway.value_of(it)))
            .chain(own),
    );
    Ok(command)
}

/// The program's answer or why it has none, and how it ended. `time` says whether any is left.
fn conclude(
    launch: &Launch,
    output: CommandOutput,
    calls: &Calls,
    time: Result<(), Failure>,
) -> Result<(Result<String, Failure>, CommandResult), Failure> {
    let (program, name) = (&launch.program, &launch.program.given);
    let answer = match program.description.answer {
        Answer::Reply => Ok(calls.answer.clone()),
        // An assertion would not see the part that was cut.
        Answer::Stdout if output.stdout_bytes > MAX_OUTPUT_BYTES as u64 => Err(Failure::new(
            Cause::AgentError,
            format!(
                "{name} printed over {} MiB, which is too long for an answer; send its logs to stderr",
                MAX_OUTPUT_BYTES >> 20
            ),
        )),
        Answer::Stdout => Ok(output.stdout.trim().to_owned()),
    };
    let result = CommandResult::from_output("", output);
    let result = result.map_err(|error| {
        let fix = "name one of the image's, an executable file of its `mounts`, or one of yours in `installed`";
        Failure::new(Cause::Config, format!("{name} cannot start: {error}; {fix}"))
    })?;
    // Later, what it prints last is seldom why it ended.
    let account = match (&calls.refusal, calls.has_reached_model) {
        (Some(refusal), _) => format!(
            "{name} {}; its last call failed: {}",
            result.ending(),
            refusal.message
        ),
        (None, true) => format!("{name} {}", result.ending()),
        (None, false) => format!("{name} {}", result.account()),
    };
    let cause = calls
        .refusal
        .as_ref()
        .map_or(Cause::AgentError, |it| it.cause);
    let answer = match (&calls.ending, result.exit_code) {
        (Some(ending), _) => Err(ending.clone()),
        // No model has had a part in it, and no bundled program ends so by choice.
        _ if program.is_bundled() && !calls.has_reached_model && cause != Cause::PolicyBlock => {
            Err(Failure::new(
                Cause::Config,
                format!("with no reply from its model, {account}"),
            ))
        }
        (None, Some(0)) => answer,
        (None, Some(_)) => Err(Failure::new(cause, account)),
        (None, None) => time.and(Err(Failure::new(Cause::Deadline, account))),
    };
    Ok((answer, result))
}
