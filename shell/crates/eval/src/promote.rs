//! `nexus eval promote`: makes a case of a kept session, ours or Go Nexus's.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nexus_base::{Deadline, Folder, Warnings, paths, staging, stderr, variable};
use nexus_host::run;
use nexus_record::RunFolder;
use nexus_record::bundle::{self, About, Draft, JOURNAL_FOLDER};
use nexus_record::journal::{Figures, HEADER_FILE, Journal};
use nexus_record::wire::MAX_CONFIG_BYTES;
use nexus_trial::{Provenance, go_journal};

use crate::eval_config::EvalConfig;

const REVIEW_TIMEOUT: Duration = Duration::from_secs(60);

/// What the flags of `nexus eval promote` ask for.
pub struct PromoteOptions {
    pub session: PathBuf,
    pub case: String,
    pub cases_dir: Option<PathBuf>,
    pub tags: Vec<String>,
    pub description: Option<String>,
    pub owner: Option<String>,
    pub force: bool,
    pub no_edit: bool,
    pub config: Option<PathBuf>,
}

pub fn promote(options: &PromoteOptions) -> Result<()> {
    let config = EvalConfig::load(options.config.as_deref())?;
    let session = Folder::open(&find_session(&options.session, &config)?)?;
    let destination = config
        .cases_dir(options.cases_dir.as_deref())
        .join(&options.case);
    staging::refuse_link(&destination)?;
    if destination.exists() {
        ensure!(
            options.force,
            "{} exists; pass --force to replace it",
            destination.display()
        );
        let is_case = destination.join(bundle::CASE_FILE).exists()
            || destination.read_dir()?.next().is_none();
        ensure!(
            is_case,
            "{} is not a case, so --force leaves it alone",
            destination.display()
        );
    }

    let journal = Journal::load(&session.join(JOURNAL_FOLDER))?;
    ensure!(
        (journal.header.nexus.iter()).all(|it| it.program.is_none()),
        "an agent program ran this session, and a case holds a config; write the case's inputs and assertions, and record it with --agent-program and --update"
    );
    let inputs = match [RunFolder::INPUTS_FILE, bundle::INPUTS_FILE]
        .into_iter()
        .find(|name| session.has(name))
    {
        Some(name) => bundle::read_inputs(&session, name)?,
        None => go_journal::inputs(&journal),
    };
    let request = journal
        .header
        .nexus
        .as_ref()
        .and_then(|it| it.request.as_ref());
    if request.is_some_and(|it| it.checks.is_some() || it.workspace.is_some() || it.image.is_some())
    {
        stderr::warn(format_args!(
            "a case takes no checks, tests, workspace or image from its request; give it {}, {}/ and {}/, and pass --image",
            bundle::ASSERTIONS_FILE,
            bundle::TESTS_FOLDER,
            bundle::WORKSPACE_FOLDER
        ));
    }
    // Go Nexus leaves inline keys in its snapshot.
    let snapshot = [RunFolder::CONFIG_FILE, bundle::CONFIG_FILE]
        .into_iter()
        .find(|name| session.has(name))
        .map(|name| session.text(name, MAX_CONFIG_BYTES))
        .transpose()?;
    let deadline = Deadline::after(REVIEW_TIMEOUT);
    let reviewed =
        snapshot.map(|text| run::review(&text, Arc::default(), deadline, Warnings::silent()));
    let (report, agent_config) = reviewed.map_or((None, None), |review| {
        (review.report.ok(), review.storable_config)
    });
    if agent_config.is_none() {
        stderr::warn(format_args!(
            "the session has no usable config snapshot; fill in {}",
            bundle::CONFIG_FILE
        ));
    }

    let about = About {
        name: options.case.clone(),
        description: options.description.clone(),
        tags: Some(
            options
                .tags
                .iter()
                .map(|tag| tag.trim().to_owned())
                .filter(|tag| !tag.is_empty())
                .collect(),
        ),
        owner: options
            .owner
            .clone()
            .or_else(|| variable("USER"))
            .unwrap_or_else(|| "unknown".to_owned()),
        model_baseline: report.map(|report| report.default_role).unwrap_or_default(),
        ..About::default()
    };
    let draft = Draft {
        about,
        config: agent_config.as_deref(),
        inputs: &inputs,
        figures: &Figures::of(&journal.lines),
    };
    let provenance = Provenance::load(&session)?.map(for_a_case);
    staging::replace_folder(&destination, |folder| {
        draft.write(folder)?;
        let target = folder.join(JOURNAL_FOLDER);
        provenance
            .iter()
            .try_for_each(|provenance| provenance.store(&target, &Default::default()))?;
        Journal::copy(&session.join(JOURNAL_FOLDER), &target)
    })?;
    stderr::say(format_args!("case: {}", destination.display()));
    if !options.no_edit {
        edit(&destination.join(bundle::ASSERTIONS_FILE));
    }
    Ok(())
}

/// A case takes no tests from a request, and a workspace outside the project may be gone by now.
fn for_a_case(recorded: Provenance) -> Provenance {
    Provenance {
        workspace: recorded.workspace.filter(|workspace| {
            Path::new(&workspace.path).is_relative() && Path::new(&workspace.path).is_dir()
        }),
        tests: None,
        ..recorded
    }
}

fn find_session(name: &Path, config: &EvalConfig) -> Result<PathBuf> {
    let roots = [
        Some(PathBuf::new()),
        variable("NEXUS_EVAL_KEEP_SESSIONS").map(PathBuf::from),
        Some(config.sessions_root()),
    ];
    let mut candidates = roots
        .into_iter()
        .flatten()
        .map(|root| paths::expand_home(root.join(name)));
    candidates.find(|session| session.join(JOURNAL_FOLDER).join(HEADER_FILE).exists()).with_context(|| {
        format!("{} is not a session with {JOURNAL_FOLDER}/{HEADER_FILE}; keep one with --keep-sessions, and give its folder", name.display())
    })
}

fn edit(file: &Path) {
    let fallback = || {
        std::io::stdin()
            .is_terminal()
            .then(|| "$(command -v nano || echo vi)".to_owned())
    };
    let Some(editor) = variable("EDITOR")
        .or_else(|| variable("VISUAL"))
        .or_else(fallback)
    else {
        return;
    };
    // The editor may come with arguments of its own. The path stays out of the script.
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{editor} \"$1\""), "sh"]);
    if !command.arg(file).status().is_ok_and(|it| it.success()) {
        stderr::warn(format_args!(
            "the editor failed; the case is written, and its assertions are in {}",
            file.display()
        ));
    }
}
