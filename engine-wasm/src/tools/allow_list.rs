//! Decides whether a command line runs only listed programs. It admits plain commands joined by
//! `;`, `&`, `&&`, `||`, `|` and newlines, and refuses whatever it cannot vouch for.

use brush_parser::ast::{
    AndOr, Command, CommandPrefixOrSuffixItem as Item, CompoundListItem, IoFileRedirectTarget,
    IoRedirect, Pipeline, Word,
};
use brush_parser::word::{self, Parameter, ParameterExpr, WordPiece, WordPieceWithSource};
use brush_parser::{ParserOptions, Token};

use crate::host::Shell;

/// The tokenizer recurses into each of these, and the stack is finite.
const MAX_EXPANSIONS: usize = 64;

pub fn check(line: &str, allowed: &[String], shell: Shell) -> Result<(), String> {
    // To bash, `{name}>file` assigns to a variable, and evaluates an index in its name.
    if shell == Shell::Bash && (line.contains("}>") || line.contains("}<")) {
        return Err(
            "a redirection right after `}` cannot be checked; put a space between".to_owned(),
        );
    }
    if line.matches("$(").count() + line.matches("${").count() + line.matches("$[").count()
        > MAX_EXPANSIONS
    {
        return Err("the line has too many expansions to check".to_owned());
    }
    // Shells disagree on a continuation inside a word, a comment or a here-document's end marker.
    let odd_continuation =
        |(at, _)| !line[..at].ends_with([' ', '\t']) || line.contains('#') || line.contains("<<");
    if line.match_indices("\\\n").any(odd_continuation) {
        return Err(
            "a backslash at the end of a line cannot be checked here; join the lines".to_owned(),
        );
    }
    let options = ParserOptions {
        posix_mode: true,
        sh_mode: true,
        enable_extended_globbing: false,
        ..Default::default()
    };
    let unparsable = |error: &dyn std::fmt::Display| format!("the line does not parse: {error}");
    let tokens = brush_parser::uncached_tokenize_str(line, &options.tokenizer_options())
        .map_err(|error| unparsable(&error))?;
    if tokens
        .iter()
        .any(|token| matches!(token, Token::Operator(operator, _) if operator.contains('(')))
    {
        return Err("subshells and functions cannot be checked".to_owned());
    }
    let program =
        brush_parser::parse_tokens(&tokens, &options).map_err(|error| unparsable(&error))?;
    let checker = Checker { allowed, options };
    for CompoundListItem(list, _) in program.complete_commands.iter().flat_map(|list| &list.0) {
        checker.pipeline(&list.first)?;
        list.additional
            .iter()
            .try_for_each(|(AndOr::And(next) | AndOr::Or(next))| checker.pipeline(next))?;
    }
    Ok(())
}

struct Checker<'a> {
    allowed: &'a [String],
    options: ParserOptions,
}

impl Checker<'_> {
    fn pipeline(&self, pipeline: &Pipeline) -> Result<(), String> {
        if pipeline.timed.is_some() {
            self.program("time")?;
        }
        for command in &pipeline.seq {
            let Command::Simple(command) = command else {
                return Err("loops, conditions and groups cannot be checked".to_owned());
            };
            for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
                let Item::IoRedirect(redirect) = item else {
                    return Err("a variable assignment could change what runs".to_owned());
                };
                self.redirect(redirect)?;
            }
            let name = command
                .word_or_name
                .as_ref()
                .ok_or("a redirection needs a command")?;
            self.program(&name.value)?;
            for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
                match item {
                    Item::IoRedirect(redirect) => self.redirect(redirect)?,
                    Item::Word(word) | Item::AssignmentWord(_, word) => self.word(word)?,
                    Item::ProcessSubstitution(..) => return Err(SUBSTITUTION.to_owned()),
                }
            }
        }
        Ok(())
    }

    fn program(&self, name: &str) -> Result<(), String> {
        if self.allowed.iter().any(|allowed| allowed == name) {
            return Ok(());
        }
        Err(format!(
            "`{name}` is not one of {}",
            self.allowed.join(", ")
        ))
    }

    fn redirect(&self, redirect: &IoRedirect) -> Result<(), String> {
        match redirect {
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => Ok(()),
            IoRedirect::File(
                _,
                _,
                IoFileRedirectTarget::Filename(word) | IoFileRedirectTarget::Duplicate(word),
            ) => self.word(word),
            IoRedirect::HereDocument(_, document) => {
                let marker = document.here_end.value.trim_matches(['\'', '"']);
                let plain_marker = marker
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
                if !plain_marker
                    || document.requires_expansion && document.doc.value.contains(['$', '`'])
                {
                    return Err(
                        "this here-document cannot be checked; start it with <<'EOF'".to_owned(),
                    );
                }
                Ok(())
            }
            _ => Err("this kind of redirection cannot be checked".to_owned()),
        }
    }

    fn word(&self, word: &Word) -> Result<(), String> {
        let pieces = word::parse(&word.value, &self.options)
            .map_err(|error| format!("the line does not parse: {error}"))?;
        if pieces.iter().all(|piece| is_inert(piece, &word.value)) {
            Ok(())
        } else {
            Err(SUBSTITUTION.to_owned())
        }
    }
}

const SUBSTITUTION: &str = "substitutions cannot be checked";

fn is_inert(piece: &WordPieceWithSource, word: &str) -> bool {
    match &piece.piece {
        WordPiece::SingleQuotedText(_) => !word
            .get(..piece.start_index)
            .is_some_and(|before| before.ends_with('$')),
        // What the parser could not make sense of comes back as text.
        WordPiece::Text(text) => !["`", "$(", "${", "$["]
            .iter()
            .any(|opener| text.contains(opener)),
        WordPiece::EscapeSequence(_) | WordPiece::TildeExpansion(_) => true,
        WordPiece::DoubleQuotedSequence(inner) => inner.iter().all(|piece| is_inert(piece, word)),
        WordPiece::ParameterExpansion(ParameterExpr::Parameter {
            parameter,
            indirect: false,
        }) => {
            matches!(
                parameter,
                Parameter::Positional(_) | Parameter::Special(_) | Parameter::Named(_)
            )
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    fn check(line: &str) -> Result<(), String> {
        super::check(
            line,
            &["echo", "cat", "grep"].map(String::from),
            super::Shell::Bash,
        )
    }

    #[test]
    fn admits_lines_of_listed_programs() {
        for line in [
            "echo a; echo b && cat c || echo d | grep e &\necho f",
            "echo 'a; rm $(b) `c`' \"$HOME ${PATH} \\$(d)\" a=b ~ *.txt # rm",
            "cat <in >out 2>&1",
            "cat <<'EOF' >x\n$(rm)\nEOF\n",
            "grep a \\\n  b",
        ] {
            assert_eq!(check(line), Ok(()), "{line}");
        }
    }

    #[test]
    fn refuses_every_way_to_another_program() {
        for line in [
            "rm x",
            "echoes",
            "./echo",
            "$X",
            "echo; rm",
            "echo | rm",
            "echo & rm",
            "echo || rm",
            "echo\nrm",
            "echo a#b; rm",
            "echo # \\\nrm",
            "echo $(rm)",
            "echo $\\\n(rm)",
            "echo \"`rm`\"",
            "echo \"${X:-$(rm)}\"",
            "echo ${X:=y}",
            "echo $((X=1))",
            "echo $'\\'; rm #'",
            "echo >$(rm)",
            "echo {PATH}>x",
            "echo &>x rm",
            "cat <(rm)",
            "cat <<EOF\n$(rm)\nEOF\n",
            "cat <<EOF\nx\nEOF\nrm",
            "PATH=. echo",
            "PATH=.; echo",
            "(rm)",
            "{ rm; }",
            "echo() { rm; }; echo",
            "if echo; then rm; fi",
            "time echo",
            "echo 'open",
        ] {
            assert!(check(line).is_err(), "{line}");
        }
    }
}
