//! Generates the page of commands and flags, and fails if the committed one differs.
//! `UPDATE_DOCS=1 cargo test` rewrites it.

#![allow(clippy::unwrap_used)]

use clap::{Arg, Command, CommandFactory};

use super::syntax::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/flags.md");
const INTRODUCTION: &str = "# Commands and flags

Generated from the code by `UPDATE_DOCS=1 cargo test`. A flag may also have one dash, as in Go. \
A duration needs its unit, as in `1m30s`.

Where a group names variables, each of its flags has one, for a harness whose command line is fixed: \
`NEXUS_EVAL_` and its name, but `NEXUS_EVAL_INSPECT_TIMEOUT` for `--timeout`. In one, \
separate paths with `:` and other items with `,`, and turn a switch on with `1`. Grants repeat, and \
add to their variables. Any other flag wins over its variable.
";

/// A command's flags that stand under one heading of its help.
#[derive(PartialEq)]
struct Group {
    heading: Option<String>,
    rows: String,
}

fn row(flag: &Arg) -> String {
    let defaults = flag.get_default_values();
    let shows_default = flag.get_action().takes_values() && !flag.is_hide_default_value_set();
    let default = match defaults.first().filter(|_| shows_default) {
        Some(value) => format!(" [default: {}]", value.display()),
        None => String::new(),
    };
    let values = flag.get_possible_values();
    let values = Vec::from_iter(values.iter().map(|value| format!("`{}`", value.get_name())));
    let values = match flag.get_action().takes_values()
        && !values.is_empty()
        && !flag.is_hide_possible_values_set()
    {
        true => format!(" [one of {}]", values.join(", ")),
        false => String::new(),
    };
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let aliases = flag.get_visible_aliases().into_iter().flatten();
    let aliases = aliases.map(|alias| format!(", `--{alias}`"));
    let short = flag.get_short().map(|letter| format!(", `-{letter}`"));
    let aliases = String::from_iter(aliases.chain(short));
    let cells = [format!("`{flag}`{aliases}"), help + &values + &default];
    let [name, help] = cells.map(|it| it.replace('|', r"\|"));
    format!("| {name} | {} |\n", help.replace('<', r"\<").trim())
}

fn groups(command: &Command) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    let is_own = |flag: &&Arg| {
        flag.get_id() != "help" && (!flag.is_global_set() || command.get_name() == "nexus")
    };
    for flag in command.get_arguments().filter(is_own) {
        let heading = flag.get_help_heading().filter(|_| !flag.is_positional());
        let heading = heading.map(String::from);
        match groups.iter_mut().find(|group| group.heading == heading) {
            Some(group) => group.rows += &row(flag),
            None => groups.push(Group {
                heading,
                rows: row(flag),
            }),
        }
    }
    groups
}

fn with_subcommands(command: &Command) -> Vec<&Command> {
    let inner = command.get_subcommands();
    let inner = inner.filter(|it| it.get_name() != "help");
    Vec::from_iter(
        [command]
            .into_iter()
            .chain(inner.flat_map(with_subcommands)),
    )
}

fn table(rows: &str) -> String {
    format!("\n| Flag | Meaning |\n|---|---|\n{rows}")
}

fn page() -> String {
    let mut cli = Cli::command();
    cli.build();
    let commands = with_subcommands(&cli);
    let all = Vec::from_iter(commands.iter().flat_map(|command| groups(command)));
    let (mut page, mut shared) = (INTRODUCTION.to_owned(), Vec::new());
    for command in commands {
        let (mut own, mut links) = (String::new(), Vec::new());
        for group in groups(command) {
            let is_shared = all.iter().filter(|other| **other == group).count() > 1;
            let Some(heading) = group.heading.filter(|_| is_shared) else {
                own += &group.rows;
                continue;
            };
            let (title, remark) = heading.split_once(" (").unwrap_or((&heading, ""));
            let remark = remark.ends_with(')').then(|| format!("\n({remark}\n"));
            let anchor = title.to_lowercase().replace(' ', "-");
            links.push(format!("[{title}](#{anchor})"));
            let section = format!("\n### {title}\n{}", remark.unwrap_or_default());
            let section = section + &table(&group.rows);
            if !shared.contains(&section) {
                shared.push(section);
            }
        }
        let name = command.get_bin_name().unwrap_or("nexus");
        let about = command.get_about().unwrap().to_string();
        page += &format!("\n## `{name}`\n\n{}.\n", about.trim_end_matches('.'));
        for alias in command.get_visible_aliases() {
            page += &format!("It is also called `{alias}`.\n");
        }
        if !own.is_empty() {
            page += &table(&own);
        }
        if !links.is_empty() {
            page += &format!("\nIt takes these groups: {}.\n", links.join(", "));
        }
    }
    page + "\n## Flags that commands share\n" + &shared.concat()
}

#[test]
fn the_page_of_flags_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == page(),
        "docs/reference/flags.md is out of date; run UPDATE_DOCS=1 cargo test"
    );
}
