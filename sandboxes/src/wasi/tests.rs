//! Real guests, from `fixtures/plugins`, in scratch workspaces. Every guest here ends by itself
//! and asks for bounded memory, so a broken limit fails a test and nothing more.

mod preview1;

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use toolgate_policy::Grant;
use toolgate_policy::grant::{Base, Denials, PathPattern};

use super::*;
use crate::net::tests::{Scratch, denial, hosts, server};
use crate::{Op, Report};

const SECRET: &str = "dummy-secret";

static COMPONENT: LazyLock<Program> = LazyLock::new(|| {
    Program::compile(include_bytes!("../../../fixtures/plugins/probe/probe.wasm")).unwrap()
});
static PREVIEW1: LazyLock<Program> = LazyLock::new(|| {
    Program::compile(include_bytes!(
        "../../../fixtures/plugins/probe/preview1.wasm"
    ))
    .unwrap()
});

type Probe = &'static LazyLock<Program>;

/// Makes a test of each function for each version of WASI.
macro_rules! for_both {
    ($($test:ident)*) => {$(
        mod $test {
            #[tokio::test]
            async fn component() {
                super::$test(&super::COMPONENT).await;
            }

            #[tokio::test]
            async fn preview1() {
                super::$test(&super::PREVIEW1).await;
            }
        }
    )*};
}

for_both! {
    a_guest_works_in_the_workspace_and_its_changes_are_reported
    secrets_are_refused_by_every_route
    a_folder_with_a_secret_in_it_can_be_listed
    readonly_changes_only_its_temporary_folder
    absolute_paths_work_and_never_capture_relative_ones
    only_granted_variables_are_passed
    each_limit_stops_a_guest_and_names_itself
    a_guest_seeks_sleeps_and_meets_ordinary_errors
    a_long_listing_has_each_entry_once
    a_fifo_does_not_hold_the_engine
    more_guests_than_slots_take_turns
}

struct World {
    scratch: Scratch,
    grant: Grant,
    probe: Probe,
}

#[derive(Debug)]
struct Ran {
    end: End,
    text: String,
    report: Report,
    changed: Vec<PathBuf>,
}

impl World {
    fn new(probe: Probe, base: Base) -> Self {
        let scratch = Scratch::new();
        let denied = PathPattern::parse("./certs", &scratch.places).unwrap();
        let denials = Denials {
            read: vec![denial(vec![denied], vec![])],
            ..Denials::default()
        };
        let grant = scratch.grant(base, denials);
        let world = Self {
            scratch,
            grant,
            probe,
        };
        for (name, text) in [
            ("a.txt", "hello world"),
            (".env", SECRET),
            (".netrc", SECRET),
            ("certs/key", SECRET),
            (".git/hooks/sample", ""),
            ("../home/notes/n.txt", SECRET),
        ] {
            fs::create_dir_all(world.path(name).parent().unwrap()).unwrap();
            fs::write(world.path(name), text).unwrap();
        }
        symlink(".netrc", world.path("link")).unwrap();
        world
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.places.workspace.join(name)
    }

    async fn run(&self, program: &Program, input: String) -> Ran {
        let sandbox = self.scratch.sandboxes.sandbox(Arc::new(self.grant.clone()));
        let network = Network::new(sandbox.clone(), None);
        let outcome = program
            .run(vec!["guest".into()], input.into(), network)
            .await;
        Ran {
            end: outcome.end,
            text: String::from_utf8([outcome.stdout, outcome.stderr].concat()).unwrap(),
            report: sandbox.recorder().report(),
            changed: sandbox.journal().finish(&[]).paths,
        }
    }

    /// `WORK` and `HOME` stand for those folders' absolute paths.
    async fn probe(&self, action: &str) -> Ran {
        let places = &self.scratch.places;
        let action = action.replace("WORK", places.workspace.to_str().unwrap());
        let action = action.replace("HOME", places.home.to_str().unwrap());
        self.run(self.probe, format!(r#"{{"do":"{action}"}}"#))
            .await
    }

    async fn output_of(&self, action: &str) -> String {
        let ran = self.probe(action).await;
        assert_eq!(ran.end, End::Exited(0), "{action}: {ran:?}");
        assert_eq!(ran.report.refused, [], "{action}");
        ran.text
    }

    async fn is_refused(&self, action: &str) -> Op {
        let ran = self.probe(action).await;
        assert_eq!(ran.end, End::Exited(1), "{action}: {ran:?}");
        assert!(!ran.text.contains(SECRET), "{action}");
        assert_eq!(ran.report.refused.len(), 1, "{action}: {ran:?}");
        ran.report.refused[0].op
    }
}

fn module(body: &str) -> Vec<u8> {
    wat::parse_str(format!(r#"(module {body} (memory (export "memory") 1))"#)).unwrap()
}

fn exiting(status: u8) -> Vec<u8> {
    module(&format!(
        r#"(import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
           (func (export "_start") (call $exit (i32.const {status})))"#
    ))
}

async fn a_guest_works_in_the_workspace_and_its_changes_are_reported(probe: Probe) {
    let world = World::new(probe, Base::Workspace);
    let steps = "mkdir d/e; write d/f; append d/f; move d/f g; link g h; symlink g s; remove h; \
                 rmdir d/e; touch g; backdate a.txt; read s; readlink s; size g";
    let ran = world.probe(steps).await;
    assert_eq!((&*ran.text, &ran.end), ("written+g8", &End::Exited(0)));
    assert_eq!(world.path("a.txt").metadata().unwrap().mtime(), 0);
    for name in ["g", "s", "a.txt"] {
        assert!(ran.changed.contains(&world.path(name)), "{ran:?}");
    }
}

async fn secrets_are_refused_by_every_route(probe: Probe) {
    let world = World::new(probe, Base::Workspace);
    for action in ["read .env", "read WORK/.env"] {
        assert!(!world.output_of(action).await.contains(SECRET), "{action}");
    }
    for action in [
        "read .netrc",
        "read link",
        "read certs/key",
        "list certs",
        "read ../home/notes/n.txt",
        "read HOME/notes/n.txt",
        "read WORK/.netrc",
        "symlink ../home/notes/n.txt out; read out",
        "read /proc/self/environ",
    ] {
        assert_eq!(world.is_refused(action).await, Op::Read, "{action}");
    }
    for action in [
        "move .env moved",
        "move certs moved",
        "link .env moved",
        "remove .env",
        "write .env",
        "touch link",
        "write .git/hooks/post-merge",
        "symlink ../../a.txt .git/hooks/post-merge",
        "backdate .git/hooks/sample",
        "mkdir HOME/made",
    ] {
        world.is_refused(action).await;
    }
    assert_eq!(fs::read_to_string(world.path(".env")).unwrap(), SECRET);
    assert!(!world.path("moved").exists() && !world.path(".git/hooks/post-merge").exists());
}

async fn a_folder_with_a_secret_in_it_can_be_listed(probe: Probe) {
    let listing = World::new(probe, Base::Readonly).output_of("list .").await;
    assert!(listing.contains("a.txt\n") && listing.contains(".env\n"));
}

async fn readonly_changes_only_its_temporary_folder(probe: Probe) {
    let world = World::new(probe, Base::Readonly);
    for action in [
        "write new",
        "append a.txt",
        "remove a.txt",
        "mkdir d",
        "backdate a.txt",
    ] {
        assert_eq!(world.is_refused(action).await, Op::Write, "{action}");
    }
    assert_eq!(
        world.output_of("temporary; read a.txt").await,
        "hello world"
    );
}

async fn absolute_paths_work_and_never_capture_relative_ones(probe: Probe) {
    let mut world = World::new(probe, Base::Workspace);
    world.grant.read = vec![PathPattern::parse("~/notes", &world.scratch.places).unwrap()];
    assert_eq!(world.output_of("read WORK/a.txt").await, "hello world");
    assert_eq!(world.output_of("read HOME/notes/n.txt").await, SECRET);
    assert!(world.output_of("read /etc/passwd").await.contains("root"));
    world
        .output_of("mkdir usr/toolgate-test; write usr/toolgate-test/x")
        .await;
    assert!(world.path("usr/toolgate-test/x").exists());
}

async fn only_granted_variables_are_passed(probe: Probe) {
    let mut world = World::new(probe, Base::Readonly);
    world.grant.env = vec!["BUILD_*".to_owned()];
    assert_eq!(world.output_of("env BUILD_MODE").await, "fast");
    assert!(
        world
            .probe("env API_TOKEN")
            .await
            .text
            .contains("NotPresent")
    );
}

#[tokio::test]
async fn http_reaches_granted_hosts_only_and_sockets_reach_none() {
    let ((yes, served), (no, seen)) = (server().await, server().await);
    let mut world = World::new(&COMPONENT, Base::Readonly);
    world.grant.net = hosts(&format!("127.0.0.1:{yes}"));
    assert_eq!(
        world.output_of(&format!("get 127.0.0.1:{yes}")).await,
        "302 served"
    );
    assert_eq!(
        world.is_refused(&format!("get 127.0.0.1:{no}")).await,
        Op::Connect
    );
    let socket = world.probe(&format!("connect 127.0.0.1:{yes}")).await;
    assert_eq!(socket.end, End::Exited(1));
    assert_eq!((served.lock().len(), seen.lock().len()), (1, 0));
    world.output_of(&format!("post 127.0.0.1:{yes} data")).await;
    assert!(served.lock()[1].starts_with("post /page "));
}

async fn each_limit_stops_a_guest_and_names_itself(probe: Probe) {
    let mut world = World::new(probe, Base::Readonly);
    world.grant.limits.memory = Some(64 << 20);
    world.grant.limits.output = Some(1000);
    assert_eq!(
        world.probe("grow").await.end,
        End::Limit("memory 64MiB".into())
    );
    let flood = world.probe("flood").await;
    assert_eq!(
        (flood.end, flood.text.len()),
        (End::Limit("output 1000B".into()), 1000)
    );
    let hoarded = world.output_of("hoard a.txt").await;
    assert_eq!(hoarded, files::MAX_OPEN_FILES.to_string());

    let mut writer = World::new(probe, Base::Workspace);
    writer.grant.limits.disk = Some(8192);
    for then in ["", "sleep"] {
        let action = format!("write a{then}; write b{then}; write c{then}; {then}");
        let end = writer.probe(&action).await.end;
        assert_eq!(end, End::Limit("disk 8KiB".into()));
    }

    let time = Duration::from_millis(50);
    world.grant.limits.time = Some(time);
    for action in ["spin", "sleep"] {
        assert_eq!(world.probe(action).await.end, End::TimedOut(time));
    }
}

async fn a_guest_seeks_sleeps_and_meets_ordinary_errors(probe: Probe) {
    let world = World::new(probe, Base::Workspace);
    assert_eq!(world.output_of("edit a.txt; nap").await, "hello thetrue");
    for (action, error) in [
        ("read missing", "NotFound"),
        ("read .netrc", "PermissionDenied"),
        ("mkdir a.txt", "AlreadyExists"),
        ("mkdir d/e; rmdir d", "not empty"),
        ("read a.txt/x", "Not a directory"),
    ] {
        let text = world.probe(action).await.text;
        assert!(text.contains(error), "{action}: {text}");
    }
}

async fn a_long_listing_has_each_entry_once(probe: Probe) {
    let world = World::new(probe, Base::Readonly);
    fs::create_dir(world.path("many")).unwrap();
    let names: Vec<_> = (1000..1400).map(|n| format!("é{n}")).collect();
    for name in &names {
        fs::write(world.path("many").join(name), "").unwrap();
    }
    let listing = world.output_of("list many").await;
    let mut listed: Vec<_> = listing.lines().collect();
    listed.sort_unstable();
    assert_eq!(listed, names);
}

async fn a_fifo_does_not_hold_the_engine(probe: Probe) {
    let world = World::new(probe, Base::Workspace);
    nix::unistd::mkfifo(&world.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(world.probe("write pipe").await.end, End::Exited(1));
}

async fn more_guests_than_slots_take_turns(probe: Probe) {
    let mut world = World::new(probe, Base::Readonly);
    world.grant.limits.time = Some(Duration::from_millis(20));
    for ran in futures_util::future::join_all((0..40).map(|_| world.probe("sleep"))).await {
        assert!(matches!(ran.end, End::TimedOut(_)), "{ran:?}");
    }
}

#[tokio::test]
async fn the_c_example_counts_words() {
    let module = include_bytes!("../../../fixtures/plugins/word_count/word_count.wasm");
    let (world, program) = (
        World::new(&COMPONENT, Base::Readonly),
        Program::compile(module).unwrap(),
    );
    let count = |file| world.run(&program, format!(r#"{{"file":"{file}"}}"#));
    assert_eq!(count("a.txt").await.text, "2\n");
    let refused = count("link").await;
    assert_eq!(refused.text, "link: Permission denied\n");
    assert_eq!(
        (refused.end, refused.report.refused.len()),
        (End::Exited(1), 1)
    );
}

#[tokio::test]
async fn a_trap_names_its_cause() {
    let world = World::new(&COMPONENT, Base::Readonly);
    for (body, cause) in [
        (
            "(drop (i32.div_u (i32.const 1) (i32.const 0)))",
            "divide by zero, in `main`",
        ),
        ("(call $main)", "call stack exhausted"),
    ] {
        let module = module(&format!(r#"(func $main (export "_start") {body})"#));
        let end = world
            .run(&Program::compile(&module).unwrap(), String::new())
            .await
            .end;
        assert!(
            matches!(&end, End::Trapped(text) if text.contains(cause)),
            "{end:?}"
        );
    }
}

#[tokio::test]
async fn a_module_owns_all_its_memory_and_a_bad_address_is_only_an_error() {
    let module = module(
        r#"(import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
           (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
           (func (export "_start")
             (drop (call $random (i32.const 0) (i32.const 8)))
             (memory.fill (i32.const 0) (i32.const 85) (i32.shl (memory.size) (i32.const 16)))
             (call $exit (call $random (i32.const -1) (i32.const -1))))"#,
    );
    let program = Program::compile(&module).unwrap();
    let ran = World::new(&COMPONENT, Base::Readonly)
        .run(&program, String::new())
        .await;
    let bad_address = 21;
    assert_eq!(ran.end, End::Exited(bad_address));
}

#[test]
fn a_bad_module_is_refused_with_its_cause() {
    let component = |text| wat::parse_str(text).unwrap();
    for (bytes, cause) in [
        (vec![], "not a WebAssembly binary"),
        (b"(module)".to_vec(), "not a WebAssembly binary"),
        (exiting(0)[..30].to_vec(), "not valid WebAssembly"),
        (module(""), "not a WASI command"),
        (component("(component)"), "not a WASI command"),
        (
            module(r#"(import "env" "f" (func)) (func (export "_start"))"#),
            "env",
        ),
        (
            component(r#"(component (import "my:own/thing" (instance (export "f" (func)))))"#),
            "my:own/thing",
        ),
    ] {
        let error = Program::compile(&bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[tokio::test]
async fn compiled_code_is_reused_only_while_it_is_whole_and_fits_the_module() {
    let world = World::new(&COMPONENT, Base::Readonly);
    let cache = world.path("../state/code");
    let run = async |status| {
        let program = Program::cached(&exiting(status), &cache).unwrap();
        let end = world.run(&program, String::new()).await.end;
        assert_eq!(end, End::Exited(status.into()));
        cache.metadata().unwrap().ino()
    };
    let first = run(0).await;
    assert_eq!(run(0).await, first);
    let second = run(1).await;
    assert_ne!(second, first);

    let mut damaged = fs::read(&cache).unwrap();
    let padding = damaged.len() - 33;
    damaged[padding] ^= 1;
    fs::write(&cache, damaged).unwrap();
    assert_ne!(run(1).await, second);
}
