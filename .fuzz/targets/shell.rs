//! Any line gets a verdict; one that is not understood is never allowed past a `deny` rule.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use toolgate_policy::{Call, Decision, Line, Places, Policy, Sources, Target};

const WORKSPACE: &str = "/nowhere/app";

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let text =
        "use readonly\nuse git\ndefault allow\ndeny Bash \"rm *\"\nallow unsandboxed \"docker *\"";
    let places = Places {
        workspace: WORKSPACE.into(),
        home: "/nowhere".into(),
    };
    Policy::load(&Sources::single(text, places)).unwrap()
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let cwd = Path::new(WORKSPACE);
    let call = Call {
        tool: "Bash",
        target: Target::Line { text, cwd },
    };
    let decision = POLICY.decide(&call).decision;
    let line = Line::parse(text);
    assert!(
        line.commands()
            .all(|command| text.get(command.span()).is_some())
    );
    if !line.is_understood() || line.commands().any(|command| command.name() == Some("rm")) {
        assert!(decision >= Decision::Ask);
    }
    let escape = POLICY.decide_escape(text, cwd).decision;
    assert!(escape != Decision::Try && (decision != Decision::Deny || escape != Decision::Allow));
    // A suggestion compiles a policy to try itself on, which would take up all the time.
    if text.len().is_multiple_of(64) {
        POLICY.suggest(&call);
    }
});
