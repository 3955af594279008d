//! Finding and starting bash, and the programs that `config.toml` names: hooks and MCP servers.

use std::ffi::OsString;
use std::io::{self, pipe};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use tokio::net::unix::pipe::{Receiver, Sender};
use toolgate_policy::grant::resolve;
use toolgate_policy::{Line, Places, Word};
use toolgate_sandboxes::process::{Command, Confinement, Launcher, Running};

use crate::system::variable;

/// The variables that name the project's root. Scripts written for Claude Code use the second.
pub(crate) const PROJECT_VARIABLES: [&str; 2] = ["TOOLGATE_PROJECT_DIR", "CLAUDE_PROJECT_DIR"];

/// The variable that tells a toolgate inside where the socket is.
pub const SOCKET_VARIABLE: &str = "TOOLGATE_WRAP_SOCKET";

/// Programs whose first operand is code, whatever it is called.
#[rustfmt::skip]
const INTERPRETERS: &[&str] = &[
    ".", "source", "sh", "bash", "dash", "zsh", "python", "node", "deno", "bun", "ruby", "perl", "php", "lua", "awk",
];
#[rustfmt::skip]
const SCRIPT_ENDINGS: &[&str] = &[
    "sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "lua", "awk", "jq", "jar",
];

/// The kernel takes at most 128 KiB in one argument.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;

/// A program that is running, and our ends of its three streams.
pub(crate) struct Piped {
    pub(crate) running: Running,
    pub(crate) input: Sender,
    pub(crate) output: Receiver,
    pub(crate) errors: Receiver,
}

/// A [`Command`] without its standard streams.
pub(crate) struct Program {
    pub(crate) path: PathBuf,
    pub(crate) argv: Vec<OsString>,
    pub(crate) cwd: PathBuf,
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) timeout: Option<Duration>,
}

impl Program {
    pub(crate) async fn start(
        self,
        launcher: &Launcher,
        confinement: Confinement,
    ) -> io::Result<Piped> {
        let ((stdin, input), (output, stdout), (errors, stderr)) = (pipe()?, pipe()?, pipe()?);
        let command = Command {
            program: self.path,
            argv: self.argv,
            cwd: self.cwd,
            env: self.env,
            stdio: [stdin.into(), stdout.into(), stderr.into()],
            has_terminal: false,
            timeout: self.timeout,
        };
        let running = launcher.spawn(command, confinement).await;
        Ok(Piped {
            running: running.map_err(io::Error::other)?,
            input: Sender::from_owned_fd(input.into())?,
            output: Receiver::from_owned_fd(output.into())?,
            errors: Receiver::from_owned_fd(errors.into())?,
        })
    }
}

/// The system's bash. `PATH` is searched last, for systems such as NixOS, because it may lead into the
/// workspace.
pub fn find_bash(env: &[(OsString, OsString)]) -> io::Result<PathBuf> {
    let system = ["/bin", "/usr/bin"].map(PathBuf::from).into_iter();
    let mut candidates = system
        .chain(folders_of_path(env))
        .map(|folder| folder.join("bash"));
    let found = candidates.find(|bash| bash.is_absolute() && bash.is_file());
    found.ok_or_else(|| io::Error::other("bash is not installed"))
}

/// bash's arguments. Without `--norc`, bash reads `~/.bashrc` when its input looks like a remote login's.
pub(crate) fn bash_arguments(line: &str) -> Vec<OsString> {
    let mut argv: Vec<OsString> = ["bash", "--norc", "-c", "--"].map(Into::into).into();
    if line.len() <= MAX_ARGUMENT_BYTES {
        argv.push(line.into());
        return argv;
    }
    // A longer line is passed as several arguments, which bash joins and evaluates.
    let pieces = line.as_bytes().chunks(MAX_ARGUMENT_BYTES);
    let joined: String = (1..=pieces.len()).map(|n| format!("${{{n}}}")).collect();
    argv.extend([format!("eval \"set --; {joined}\"").into(), "bash".into()]);
    argv.extend(pieces.map(|piece| std::os::unix::ffi::OsStringExt::from_vec(piece.to_vec())));
    argv
}

/// The folders of `PATH`, without those that a command in a workspace could put a program in.
pub(crate) fn search_path(env: &[(OsString, OsString)], workspaces: &[&Path]) -> Vec<PathBuf> {
    let is_safe = |folder: &PathBuf| {
        let real = resolve(folder);
        folder.is_absolute() && !workspaces.iter().any(|root| real.starts_with(root))
    };
    folders_of_path(env).filter(is_safe).collect()
}

fn folders_of_path(env: &[(OsString, OsString)]) -> impl Iterator<Item = PathBuf> {
    variable(env, "PATH")
        .into_iter()
        .flat_map(std::env::split_paths)
}

/// The file that a program's name stands for.
pub(crate) fn find(name: &str, folders: &[PathBuf], places: &Places) -> io::Result<PathBuf> {
    if name.contains('/') {
        return Ok(anchor(name, places));
    }
    let mut candidates = folders.iter().map(|folder| folder.join(name));
    let found = candidates.find(|path| is_executable(path));
    found.ok_or_else(|| io::Error::other(format!("`{name}` is not on PATH")))
}

/// The arguments to start `program` with, its own name first.
pub(crate) fn argv(program: &Path, args: &[String], places: &Places) -> Vec<OsString> {
    let args = args.iter().map(|word| expand(word, places).into());
    std::iter::once(program.into()).chain(args).collect()
}

/// `word`, with the home and the project's root in place of the names that stand for them.
fn expand(word: &str, places: &Places) -> String {
    let word = match word.strip_prefix("~/") {
        Some(rest) => &format!("$HOME/{rest}"),
        None => word,
    };
    let mut pieces = word.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let name_len = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let braced = piece.strip_prefix('{').and_then(|it| it.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(name_len.unwrap_or(piece.len())));
        expanded += &match name {
            "HOME" => format!("{}{rest}", places.home.display()),
            _ if PROJECT_VARIABLES.contains(&name) => {
                format!("{}{rest}", places.workspace.display())
            }
            _ => format!("${piece}"),
        };
    }
    expanded
}

fn anchor(word: &str, places: &Places) -> PathBuf {
    let path = places.workspace.join(expand(word, places));
    let parts = path.components();
    parts.filter(|part| *part != Component::CurDir).collect()
}

/// The code that one command names: its program, and the scripts among its arguments. `toolgate trust`
/// pins these.
///
/// Data files are left out: pinning a log that a hook appends to would revoke the trust each time it ran.
pub(crate) fn code_in<'a>(
    words: impl IntoIterator<Item = &'a str>,
    places: &Places,
) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut interpreted = false;
    for (position, word) in words.into_iter().enumerate() {
        if word.is_empty() || word.starts_with('-') {
            continue;
        }
        let path = anchor(word, places);
        let ending = path.extension().and_then(|ending| ending.to_str());
        let is_code = match position {
            0 => word.contains('/'),
            _ if interpreted && path.is_file() => true,
            _ => ending.is_some_and(|e| SCRIPT_ENDINGS.contains(&e)) || is_executable(&path),
        };
        interpreted = is_interpreter(word);
        files.extend(is_code.then_some(path));
    }
    files
}

/// As [`code_in`], for every command of a line for the shell.
pub(crate) fn code_in_line(line: &str, places: &Places) -> Vec<PathBuf> {
    let parsed = Line::parse(line);
    let commands = parsed
        .commands()
        .map(|command| command.words().iter().map(Word::text));
    let mut files: Vec<_> = commands.flat_map(|words| code_in(words, places)).collect();
    // A script can also come in by a redirection, as in `sh < check.sh`.
    let mut others: Vec<_> = parsed.redirections().map(Word::text).collect();
    // An unpinned script could be swapped, so if the line is not fully understood, every word is a candidate.
    let is_unclear = !parsed.is_understood() || parsed.commands().any(|it| it.name().is_none());
    let words = is_unclear.then(|| toolgate_policy::every_word(line));
    others.extend(words.iter().flatten().map(String::as_str));
    // The empty word takes the program's position, so that the others are judged as arguments.
    files.extend(code_in([""].into_iter().chain(others), places));
    files.sort();
    files.dedup();
    files
}

fn is_interpreter(word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or(word);
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    INTERPRETERS.contains(&name) || INTERPRETERS.contains(&unversioned)
}

fn is_executable(path: &Path) -> bool {
    let metadata = path.metadata();
    metadata.is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Reads a setting that is a command. An empty hook would exit with 0, and so pass every call.
pub(crate) fn command<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let command = Some(String::deserialize(input)?).filter(|text| !text.trim().is_empty());
    command.ok_or_else(|| serde::de::Error::custom("the command is empty"))
}

/// Reads a setting that is a number of seconds.
pub(crate) fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let duration = Duration::try_from_secs_f64(f64::deserialize(input)?).ok();
    duration
        .filter(|duration| !duration.is_zero() && duration.as_secs() <= 86_400)
        .ok_or_else(|| serde::de::Error::custom("expected seconds, above 0 and at most 86400"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_names_its_programs_and_scripts_but_not_its_data() {
        let scratch = tempfile::tempdir().unwrap();
        let places = Places {
            workspace: scratch.path().into(),
            home: "/home/u".into(),
        };
        for name in ["check", "calls.log"] {
            std::fs::write(scratch.path().join(name), "").unwrap();
        }
        let cases: [(&str, &[&str]); 14] = [
            ("./bin/review --strict", &["bin/review"]),
            (r#""$CLAUDE_PROJECT_DIR"/a/b"#, &["a/b"]),
            ("python3.12 -u check calls.log", &["check"]),
            ("uv run hooks/guard.py", &["hooks/guard.py"]),
            ("jq . >> calls.log; tee -a calls.log", &[]),
            ("MODE=1 ~/bin/x", &["/home/u/bin/x"]),
            ("true && './my hooks/x'", &["my hooks/x"]),
            (". check", &["check"]),
            ("sh < hooks/a.sh", &["hooks/a.sh"]),
            ("timeout 5 bash -c './bin/a | ./bin/b'", &["bin/a", "bin/b"]),
            ("for f in a.sh b.sh; do bash $f; done", &["a.sh", "b.sh"]),
            ("X=bin/x.sh; $X", &["X=bin/x.sh", "bin/x.sh"]),
            (
                "eval \"$A 'my hooks/x.sh'\"",
                &["hooks/x.sh", "my hooks/x.sh"],
            ),
            ("coproc x { y; }; ./z.sh", &["z.sh"]),
        ];
        for (line, expected) in cases {
            let expected: Vec<_> = expected.iter().map(|p| scratch.path().join(p)).collect();
            assert_eq!(code_in_line(line, &places), expected, "{line}");
        }
    }

    #[test]
    fn only_a_whole_name_is_expanded_and_only_once() {
        let places = Places {
            workspace: "/w/$HOME".into(),
            home: "/h".into(),
        };
        for (word, expected) in [
            ("~/a:$HOME/b:${HOME}c", "/h/a:/h/b:/hc"),
            (
                "$HOMEBREW_PREFIX/$HOME_DIR/$",
                "$HOMEBREW_PREFIX/$HOME_DIR/$",
            ),
            ("$TOOLGATE_PROJECT_DIR/a", "/w/$HOME/a"),
        ] {
            assert_eq!(expand(word, &places), expected);
        }
    }
}
