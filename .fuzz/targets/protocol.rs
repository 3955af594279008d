//! Any bytes are read as lines, and any call among them is judged and can be shown. Nothing runs.
#![no_main]

use std::sync::LazyLock;

use toolgate_engine::protocol::{Incoming, read_lines};
use toolgate_engine::{Decision, ESCAPE_FIELD, Judge, Options, Setup, visible};

static JUDGE: LazyLock<Judge> = LazyLock::new(|| {
    let options = Options {
        workspace: Some("/usr/share".into()),
        ..Options::default()
    };
    let env = vec![("HOME".into(), "/nowhere".into())];
    Judge::new(&Setup::load_in(&options, env).unwrap()).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for line in read_lines(bytes) {
        let Ok(Incoming::ToolUse(call)) = line.unwrap().message else {
            continue;
        };
        assert!(!visible(&call.gist()).contains(char::is_control));
        if let Ok(ruling) = JUDGE.rule(&call.name, &call.input, "/usr/share".as_ref())
            && call.name == "Bash"
            && call.input[ESCAPE_FIELD] == true
        {
            assert!(ruling.verdict.decision >= Decision::Ask);
        }
    }
});
