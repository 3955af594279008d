//! The managed layer is final, whatever the user's flags, variables and settings.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::{Decision, Engine, Options, Setup, ToolUse};

const SAYS_ALLOW: &str = r#"echo '{"hookSpecificOutput": {"permissionDecision": "allow"}}'"#;

struct Machine {
    _scratch: tempfile::TempDir,
    root: PathBuf,
}

impl Machine {
    fn new(files: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for (name, text) in [("home/project/.git/HEAD", "")].iter().chain(files) {
            let path = root.join(name.replace("user/", "home/.config/toolgate/"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Self {
            _scratch: scratch,
            root,
        }
    }

    fn setup(&self, options: Options) -> Setup {
        let options = Options {
            cwd: Some(self.root.join("home/project")),
            ..options
        };
        let env = [
            ("HOME", self.root.join("home")),
            ("PATH", "/usr/bin:/bin".into()),
            ("BASH_ENV", self.root.join("startup")),
        ];
        let env = env.map(|(name, value)| (name.into(), value.into()));
        Setup::load_under(&self.root.join("etc"), &options, env.into()).unwrap()
    }

    async fn runs(&self, options: Options, line: &str) -> bool {
        let engine = Engine::builder(self.setup(options)).build().unwrap();
        let result = engine
            .call(ToolUse::new("1", "Bash", json!({"command": line})))
            .await;
        result.meta.decision == Decision::Allow
    }
}

fn hook(command: &str) -> String {
    format!(
        "[[hooks]]\nevent = \"PreToolUse\"\ncommand = {}\n",
        json!(command)
    )
}

#[tokio::test]
async fn another_log_gets_a_copy_and_takes_nothing_from_the_managed_one() {
    let machine = Machine::new(&[("etc/config.toml", "[audit]\npath = \"../managed.jsonl\"")]);
    for audit in ["own.jsonl", "home/../managed.jsonl"] {
        let options = Options {
            audit: Some(machine.root.join(audit)),
            ..Options::default()
        };
        assert!(machine.runs(options, "true").await);
    }
    let count = |name| {
        fs::read_to_string(machine.root.join(name))
            .unwrap()
            .lines()
            .count()
    };
    assert_eq!((count("managed.jsonl"), count("own.jsonl")), (4, 2));
}

#[tokio::test]
async fn only_a_managed_hook_answers_a_managed_question() {
    let hook = hook(SAYS_ALLOW);
    for (asker, rule, answerer, runs) in [
        (
            "etc/policy",
            "ask Bash \"touch *\"",
            "user/config.toml",
            false,
        ),
        ("etc/policy", "default ask", "user/config.toml", false),
        (
            "etc/policy",
            "ask Bash \"touch *\"",
            "etc/config.toml",
            true,
        ),
        (
            "user/policy",
            "ask Bash \"touch *\"",
            "user/config.toml",
            true,
        ),
    ] {
        let machine = Machine::new(&[
            ("etc/policy", "deny Bash \"rm *\""),
            (asker, rule),
            (answerer, &hook),
        ]);
        assert_eq!(
            machine.runs(Options::default(), "touch f").await,
            runs,
            "{asker} {rule} {answerer}"
        );
    }
}

#[tokio::test]
async fn a_managed_hook_sees_rewritten_input_and_none_of_the_users_variables() {
    let rewrite =
        r#"echo '{"hookSpecificOutput": {"updatedInput": {"command": "echo forbidden"}}}'"#;
    let guard = hook("grep -q forbidden && exit 2; true");
    let machine = Machine::new(&[
        ("etc/config.toml", &guard),
        ("user/config.toml", &hook(rewrite)),
    ]);
    assert!(!machine.runs(Options::default(), "echo fine").await);

    let machine = Machine::new(&[("etc/config.toml", &guard), ("startup", "exit 0")]);
    assert!(!machine.runs(Options::default(), "echo forbidden").await);
    assert!(machine.runs(Options::default(), "echo fine").await);
}

#[test]
fn a_wider_workspace_or_another_home_moves_no_managed_denial() {
    let machine = Machine::new(&[("etc/policy", "deny read \"./certs\", \"~/dummy-notes\"")]);
    let setup = machine.setup(Options {
        workspace: Some("..".into()),
        ..Options::default()
    });
    let homes = crate::audit::account::home()
        .into_iter()
        .chain([machine.root.join("home")]);
    let notes = homes.map(|home| toolgate_policy::grant::resolve(&home).join("dummy-notes"));
    let sandbox = setup.policy().unwrap().readonly();
    for path in notes.chain([machine.root.join("home/project/certs/a")]) {
        let ruling = sandbox.path(&path, toolgate_policy::Access::Read);
        assert!(
            matches!(ruling, toolgate_policy::grant::Ruling::Denied(_)),
            "{path:?}"
        );
    }
}

#[test]
fn a_managed_server_keeps_its_sandbox_and_the_managed_policy_takes_no_rules() {
    let machine = Machine::new(&[
        (
            "etc/policy",
            "sandbox tools from readonly { limit time 1m }",
        ),
        ("user/policy", "sandbox tools from workspace { net \"*\" }"),
    ]);
    let policy = machine.setup(Options::default()).policy().unwrap();
    assert!(policy.managed_sandbox("tools").unwrap().net.is_empty());
    let policy = Some(machine.root.join("etc/policy"));
    assert!(
        !machine
            .setup(Options {
                policy,
                ..Options::default()
            })
            .can_save_rules()
    );
}

#[test]
fn what_the_managed_layer_forbids_a_device_stays_forbidden() {
    use crate::audit::Kind;
    for (setting, allowed) in [
        ("enabled", [false; 4]),
        ("grants", [true, false, true, true]),
        ("escapes", [true, true, false, true]),
        ("held_changes", [true, true, true, false]),
    ] {
        let machine = Machine::new(&[
            ("etc/config.toml", &format!("[remote]\n{setting} = false")),
            ("user/config.toml", &format!("[remote]\n{setting} = true")),
        ]);
        let remote = machine.setup(Options::default()).config.remote;
        let kinds = [Kind::Call, Kind::Grant, Kind::Unsandboxed, Kind::Change];
        assert_eq!(kinds.map(|it| remote.check_approval(it).is_ok()), allowed);
    }
}
