//! Decides whether a command line runs only listed programs. It reads the small part of the shell's
//! grammar on which dash and bash agree, since `sh` may be either, and refuses the rest.

const OPERATORS: [char; 10] = [' ', '\t', '\n', ';', '&', '|', '<', '>', '(', ')'];
const CONTROL_FLOW: &str =
    "if then elif else fi case esac for select while until do done { } [[ function coproc";
const SUBSTITUTION: &str = "substitutions cannot be checked";
const CONTINUATION: &str =
    "a backslash at the end of a line cannot be checked here; join the lines";
const HERE_DOCUMENT: &str = "this here-document cannot be checked; start it with <<'EOF'";
const OPEN_QUOTE: &str = "the line does not parse: a quote is not closed";

/// Admits plain commands joined by `;`, `&`, `&&`, `||`, `|` and newlines.
pub fn check(line: &str, allowed: &[String]) -> Result<(), String> {
    let mut lexer = Lexer {
        rest: line,
        documents: Vec::new(),
    };
    let mut command = Command::Empty;
    loop {
        let token = lexer.token()?;
        command = match (command, token) {
            (Command::Redirected, None | Some(Token::Separator)) => {
                return Err(
                    "a redirection needs a command; for `&>`, write `>FILE 2>&1`".to_owned(),
                );
            }
            (_, None) => return Ok(()),
            (_, Some(Token::Separator)) | (Command::Empty, Some(Token::Word("!"))) => {
                Command::Empty
            }
            (Command::Named, _) => Command::Named,
            (_, Some(Token::Redirection)) => Command::Redirected,
            (_, Some(Token::Word(name))) => {
                check_program(name, allowed)?;
                // To bash it is a keyword, and another command follows.
                if name == "time" {
                    Command::Empty
                } else {
                    Command::Named
                }
            }
        };
    }
}

fn check_program(name: &str, allowed: &[String]) -> Result<(), String> {
    if CONTROL_FLOW.split(' ').any(|keyword| keyword == name) {
        Err("loops, conditions and groups cannot be checked".to_owned())
    } else if matches!(name.split_once('='), Some((variable, _)) if is_name(variable)) {
        Err("a variable assignment could change what runs".to_owned())
    } else if allowed.iter().any(|allowed| allowed == name) {
        Ok(())
    } else {
        Err(format!("`{name}` is not one of {}", allowed.join(", ")))
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || it == '_')
}

/// How much of a command has been read.
#[derive(Clone, Copy)]
enum Command {
    Empty,
    Redirected,
    Named,
}

enum Token<'a> {
    /// As it is written, with its quotes.
    Word(&'a str),
    /// With its target.
    Redirection,
    Separator,
}

struct HereDocument<'a> {
    end: &'a str,
    expands: bool,
    strips_tabs: bool,
}

struct Lexer<'a> {
    rest: &'a str,
    /// Those whose text starts on the next line.
    documents: Vec<HereDocument<'a>>,
}

impl<'a> Lexer<'a> {
    fn eat(&mut self, start: &str) -> bool {
        let rest = self.rest.strip_prefix(start);
        rest.inspect(|rest| self.rest = rest).is_some()
    }

    fn letter(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    /// The text before `end`, which is passed too.
    fn until(&mut self, end: char) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end)?;
        Some(taken)
    }

    /// A line may go on only after a blank, where that can join no two tokens.
    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") {
            self.eat("\\\n");
        }
    }

    fn token(&mut self) -> Result<Option<Token<'a>>, &'static str> {
        self.skip_blanks();
        if self.eat("#") {
            self.rest = self.rest.trim_start_matches(|letter| letter != '\n');
        }
        // To dash, a longer number is a word.
        if let [b'0'..=b'9', b'<' | b'>', ..] = self.rest.as_bytes() {
            self.letter();
        }
        Ok(Some(match self.rest.chars().next() {
            None if self.documents.is_empty() => return Ok(None),
            None => return Err(HERE_DOCUMENT),
            Some('(' | ')') => return Err("subshells and functions cannot be checked"),
            Some('<' | '>') => self.redirection().map(|()| Token::Redirection)?,
            Some(';' | '&' | '|' | '\n') => {
                if self.letter() == Some('\n') {
                    self.pass_documents()?;
                }
                Token::Separator
            }
            Some(_) => Token::Word(self.word()?),
        }))
    }

    fn redirection(&mut self) -> Result<(), &'static str> {
        let operators = ["<<-", "<<", "<&", ">&", "<>", ">>", ">|", "<", ">"];
        let operator = operators.into_iter().find(|it| self.eat(it));
        self.skip_blanks();
        let target = self.word()?;
        match operator {
            Some("<<" | "<<-") => {
                let unquote = |quote| target.strip_prefix(quote)?.strip_suffix(quote);
                let end = unquote('\'').or(unquote('"')).unwrap_or(target);
                self.documents.push(HereDocument {
                    end,
                    expands: end == target,
                    strips_tabs: operator == Some("<<-"),
                });
                is_name(end).then_some(()).ok_or(HERE_DOCUMENT)
            }
            // Bash expands any other target a second time.
            Some("<&" | ">&") if target != "-" && !is_name(&target.replace(['.', '/'], "")) => {
                Err("`>&` cannot be checked with this target; write `>FILE 2>&1`")
            }
            _ if target.is_empty() || target.starts_with('#') => {
                Err("this kind of redirection cannot be checked")
            }
            _ => Ok(()),
        }
    }

    fn pass_documents(&mut self) -> Result<(), &'static str> {
        for document in std::mem::take(&mut self.documents) {
            loop {
                if self.rest.is_empty() {
                    return Err(HERE_DOCUMENT);
                }
                let line = self.until('\n');
                let line = line.unwrap_or_else(|| std::mem::take(&mut self.rest));
                if line.trim_start_matches(|it| document.strips_tabs && it == '\t') == document.end
                {
                    break;
                }
                if document.expands && (line.contains(['$', '`']) || line.ends_with('\\')) {
                    return Err(HERE_DOCUMENT);
                }
            }
        }
        Ok(())
    }

    fn word(&mut self) -> Result<&'a str, &'static str> {
        let (start, mut is_quoted) = (self.rest, false);
        while is_quoted || self.rest.starts_with(|it| !OPERATORS.contains(&it)) {
            match self.letter().ok_or(OPEN_QUOTE)? {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => drop(self.until('\'').ok_or(OPEN_QUOTE)?),
                '\\' if self.letter() == Some('\n') => return Err(CONTINUATION),
                '`' => return Err(SUBSTITUTION),
                '$' => self.parameter(is_quoted)?,
                _ => {}
            }
        }
        let word = &start[..start.len() - self.rest.len()];
        // To bash, `{name}>file` assigns to a variable, and evaluates an index in its name.
        if word.starts_with('{') && word.ends_with('}') && self.rest.starts_with(['<', '>']) {
            return Err("a redirection right after `}` cannot be checked; put a space between");
        }
        // Such a range has a backslash and a backquote in it, which bash then obeys.
        let is_mixed_range = |part: &[u8]| matches!(part, [b'{', from, b'.', b'.', to] if from.is_ascii_lowercase() != to.is_ascii_lowercase());
        if word.as_bytes().windows(5).any(is_mixed_range) {
            return Err("a range of letters in both cases cannot be checked");
        }
        Ok(word)
    }

    /// What follows a `$`, which may only give a variable's value.
    fn parameter(&mut self, is_quoted: bool) -> Result<(), &'static str> {
        let is_plain = if self.eat("{") {
            let is_special = |name: &str| name.len() == 1 && "@*#?-$!".contains(name);
            matches!(self.until('}'), Some(name) if is_name(name) || is_special(name))
        } else {
            // In `{$,}[`, bash joins the `$` to what follows the braces.
            !self.rest.starts_with(['(', '['])
                && (is_quoted || !self.rest.starts_with(['\'', ',', '}']))
        };
        is_plain.then_some(()).ok_or(SUBSTITUTION)
    }
}

#[cfg(test)]
mod tests {
    fn check(line: &str) -> Result<(), String> {
        super::check(line, &["echo", "cat", "grep"].map(String::from))
    }

    #[test]
    fn admits_lines_of_listed_programs() {
        for line in [
            "echo a; echo b && cat c || echo d | grep e &\necho f",
            "echo 'a; rm $(b) `c`' \"$HOME ${PATH} \\$(d)\" a=b ~ *.txt # rm",
            "cat <in >out 2>&1",
            "echo {a,b}.c {1..10} {a..e} ${HOME}>x",
            "cat <<'EOF' >x\n$(rm)\nEOF\n",
            "grep a \\\n  b",
            "! grep a <in || >out echo b >&2 # c \\",
            "cat <<-A <<\"B\" | cat\n\tplain\n\tA\n$x\\\nB",
            "echo \"it's $'s\" \\; \\` $? ${1} é",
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
            "echo \"open",
            "echo \"'\"; rm \"'\"",
            "echo \\\\; rm",
            "echo $[1]",
            "echo {$,}['$(rm)']",
            "echo {a,$}['$(rm)']",
            "echo {Y..a..3}'$(rm)'\\'",
            "echo {a..Y}",
            "echo {a['$(rm)']}>x",
            "echo >&'$(rm)'",
            "echo >&$X",
            ">&-rm echo",
            "12>x echo",
            ">x",
            "! rm",
            "echo >#x\nrm",
            "cat <\\\n<EOF",
            "cat <<<x",
            "cat <<EOF\nnever ends",
            "cat <<EOF\nE\\\nOF\nrm\nEOF",
            "cat <<EOF 'a\nEOF\n'\nEOF\nrm",
            "cat <<-EOF\n\tEOF\nrm\nEOF",
        ] {
            assert!(check(line).is_err(), "{line}");
        }
    }
}
