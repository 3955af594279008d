//! Holds the shell reader to real Bash.
//!
//! Lines are built by nesting constructs around a marker, and some are then damaged. Whenever Bash
//! runs the marker, a policy that denies it must not have allowed the line. The lines are made of
//! builtins and a few harmless programs, and run in a scratch folder that is also their whole `PATH`.
//! `ORACLE_SEED` and `ORACLE_LINES` ask for another or a longer run.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use fastrand::Rng;
use toolgate_policy::{Decision, Line};

use crate::support::{Scratch, bash};

const PROGRAMS: [&str; 8] = [
    "bash", "sh", "cat", "env", "nice", "timeout", "xargs", "find",
];

#[rustfmt::skip]
const MARKERS: &[&str] = &[
    "MARK", "MARK a", "M'AR'K", "\"MARK\"", "MA\\RK", "MA\\\nRK", "$'\\x4dARK'", "$'\\115'ARK", "{MARK,a}", "{M..M}ARK",
    "a=1 MARK", "2>&1 MARK", "<<<a MARK", "${u}MARK", "${u:-MARK}", "$\"MARK\"", "env a=1 MARK", "nice -n 1 MARK",
    "timeout 9 MARK", "command MARK", "xargs MARK", "find . -maxdepth 0 -exec MARK \\;", "{,}MARK", ">&- MARK",
];

/// `@` is a line, `%` is that line in single quotes, `^` is it escaped for backquotes, and `E` is a fresh delimiter.
#[rustfmt::skip]
const CONSTRUCTS: &[&str] = &[
    ": ; @", ": && @", "! : || @", ": | @", ": |& @", ": &\n@", ":\n\n@", ": # a\n@", ": a#b; @", ": \\#; @", "@\n:",
    "( @\n)", "{ @\n}", "time @", "! @", "if @\nthen :; fi", "if :; then @\nfi", "if ! :; then :; elif :; then @\nfi",
    "for i in a; do @\ndone", "for ((i=0;i<1;i++)) { @\n}", "case a in (b) ;; a|c) @\nesac", "case $(@\n) in *) esac",
    "fE() { @\n}; fE", "function fE { @\n}\nfE", "for i in $(@\n); do :; done", "case a in $(@\n)) esac",
    ": $(@\n)", ": \"$(@\n)\"", ": \"a $(: \"b $(@\n)\")\"", ": `^`", ": \"`^`\"", "cat <(@\n)", "a=$(@\n)", "a=(b $(@\n))",
    ": $\\\n(@\n)", ": {a,$(@\n)}", ": <<<$(@\n)", ": 2>/dev/null$(@\n)", "export a=$(@\n)", "declare -a a=($(@\n))",
    ": ${u:-$(@\n)}", ": \"${u:-`^`}\"", ": \"${u:-'$(@\n)'}\"", ": ${0#$(@\n)}", ": ${0/a/$(@\n)}", ": \"${u-\"$(@\n)\"}\"",
    "cat ${u:-<(@\n)}", ": ${0:$(@\n)}", ": ${a[$(@\n)]}", "a[$(@\n)0]=1", "a=([$(@\n)0]=1)", ": $(( $(@\n) 1 ))",
    ": $[ $(@\n) 1 ]", "(( $(@\n) 1 ))", "[[ a == $(@\n) ]]", "[[ a =~ ($(@\n)) ]]", ": $((@\n) )", ": $'\\''; @",
    ": <<E\n$(@\n)\nE", ": <<E\n  `^`\nE", ": <<-E\n\t'$(@\n)'\n\tE", ": <<E; @\na\nE", ": <<'E'\n\\\nE\n@",
    ": <<E <<EE\na\nE\n$(@\n)\nEE", ": <<E\nE\\\n\n@", ": $(: <<E\na\nE\n@\n)", ": <<E\"\"\n$(\nE\n@", ": <<E $(@\n)\nE",
    "eval %", "bash -c %", "sh -ec %", "bash <<<%", "bash <<'E'\n@\nE", "(trap % 0)", "echo % | sh", "builtin eval %",
    "v=%; eval \"$v\"", ". <(echo %)", "xargs sh -c %", "v='a[$('%')]'; : $((v))", "v='$('%')'; : ${v@P}",
    "v='a[$('%')]'; [[ v -eq 0 ]]", "v='a[$('%')]'; : ${!v}", "test -v 'a[$('%')]'", "printf -v 'a[$('%')]' b",
    "read 'a[$('%')]'", "declare -i n='a[$('%')]'", "declare -a a='($('%'))'", ": 'a[$('%')]'; : $((_))",
    ": >&'/dev/null$('%')'", "a=(); declare a='($('%'))'", "v='($('%'))'; a=(); declare a=$v",
];

/// There is no `/`, `>` or `*` here, so damage can name no file outside the scratch folder.
const NOISE: &[&str] = &[
    "\\", "\\\n", "'", "\"", "`", "$", "(", ")", "{", "}", "#", " ", "\n", ";", "[", "]", "!", ",",
    "\t", "=", "-",
];

fn generate(rng: &mut Rng) -> String {
    let mut line = MARKERS[rng.usize(..MARKERS.len())].to_owned();
    for level in 0..rng.usize(..4) {
        let construct = CONSTRUCTS[rng.usize(..CONSTRUCTS.len())].replace("@P", "\0");
        let fill = |sign: char| match sign {
            '@' => line.clone(),
            '%' => format!("'{}'", line.replace('\'', "'\\''")),
            '^' => line.replace('\\', "\\\\").replace('`', "\\`"),
            'E' => format!("E{level}"),
            '\0' => "@P".into(),
            other => other.into(),
        };
        line = construct.chars().map(fill).collect();
    }
    line
}

fn damage(rng: &mut Rng, line: &str) -> String {
    let mut line = line.to_owned();
    // Lines that loop or name a path are left whole.
    if line.contains("for ((") || line.contains('/') {
        return line;
    }
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..line.len());
        if rng.u8(..4) == 0 {
            line.remove(at);
        } else {
            line.insert_str(at, NOISE[rng.usize(..NOISE.len())]);
        }
    }
    line
}

struct Shell {
    scratch: Scratch,
    marked: PathBuf,
}

impl Shell {
    fn new() -> Self {
        let scratch = Scratch::new();
        let marked = scratch.places.home.join("marked");
        let marker = scratch.write(
            "bin/MARK",
            format!("#!/bin/sh\n: >'{}'\n", marked.display()),
        );
        std::fs::set_permissions(marker, PermissionsExt::from_mode(0o755)).unwrap();
        let path = std::env::var_os("PATH").unwrap();
        for name in PROGRAMS {
            let program = std::env::split_paths(&path)
                .map(|folder| folder.join(name))
                .find(|program| program.is_file());
            symlink(program.expect(name), scratch.path("bin").join(name)).unwrap();
        }
        Self { scratch, marked }
    }

    fn output(&self, line: &str) -> Vec<u8> {
        let bin = self.scratch.path("bin");
        let mut command = Command::new(bin.join("timeout"));
        command
            .args(["20", "bash", "-c", "--", line])
            .env_clear()
            .env("PATH", bin);
        command
            .current_dir(&self.scratch.places.workspace)
            .stdin(Stdio::null())
            .output()
            .unwrap()
            .stdout
    }

    fn runs_marker(&self, line: &str) -> bool {
        self.output(line);
        std::fs::remove_file(&self.marked).is_ok()
    }
}

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

#[test]
fn whatever_bash_runs_was_seen_or_doubted() {
    let shell = Shell::new();
    let policy = shell.scratch.load("default allow\ndeny Bash \"MARK *\"");
    let mut rng = Rng::with_seed(setting("ORACLE_SEED", 1));
    let lines = setting("ORACLE_LINES", 600);
    let (mut ran, mut seen, mut missed) = (0, 0, Vec::new());
    for number in 0..lines {
        let whole = generate(&mut rng);
        // Damage is cheap to judge and dear to run, so only what the policy would allow is put to Bash.
        let damaged: Vec<_> = (0..8).map(|_| damage(&mut rng, &whole)).collect();
        let allowed = damaged
            .into_iter()
            .chain([whole.clone()])
            .filter(|line| bash(&policy, line).decision == Decision::Allow);
        missed.extend(allowed.filter(|line| shell.runs_marker(line)));
        if number < 200 && shell.runs_marker(&whole) {
            ran += 1;
            seen += u64::from(bash(&policy, &whole).decision == Decision::Deny);
        }
    }
    assert!(
        missed.is_empty(),
        "Bash ran the marker unseen in {missed:#?}"
    );
    assert!(ran > 120, "only {ran} of 200 lines reached the marker");
    assert!(
        seen * 2 > ran,
        "only {seen} of {ran} were seen; the rest were merely doubted"
    );
}

#[test]
fn literal_words_are_the_arguments_that_bash_passes() {
    const PIECES: &[&str] = &[
        "a",
        "b",
        "1",
        "3",
        "..",
        "{",
        "}",
        ",",
        "{a,b}",
        "'",
        "''",
        "\"",
        "\"\"",
        "\\",
        "\\\n",
        "$",
        "$'\\x41\\n\\q'",
        " ",
        "#",
        "=",
        "é",
    ];
    let (shell, mut rng) = (Shell::new(), Rng::with_seed(setting("ORACLE_SEED", 2)));
    let mut cases = Vec::new();
    for _ in 0..setting("ORACLE_LINES", 600) * 10 {
        let words: String = (0..rng.usize(1..8))
            .map(|_| PIECES[rng.usize(..PIECES.len())])
            .collect();
        let text = format!("printf '<%s>' x {words} ");
        let line = Line::parse(&text);
        let [command] = line.commands().collect::<Vec<_>>()[..] else {
            continue;
        };
        let literals: Option<String> = command.words()[2..]
            .iter()
            .map(|word| Some(format!("<{}>", word.literal()?)))
            .collect();
        cases.extend(
            literals
                .filter(|_| line.is_understood())
                .map(|expected| (text, expected)),
        );
    }
    assert!(cases.len() > 1000);
    for batch in cases.chunks(500) {
        let script: String = batch
            .iter()
            .map(|(text, _)| format!("{text}\nprintf '\\0'\n"))
            .collect();
        let output = String::from_utf8(shell.output(&script)).unwrap();
        assert_eq!(output.matches('\0').count(), batch.len(), "{script}");
        for ((text, expected), printed) in batch.iter().zip(output.split('\0')) {
            assert_eq!(printed, expected, "{text:?}");
        }
    }
}
