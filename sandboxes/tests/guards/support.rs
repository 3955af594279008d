//! A scratch world, and the settings that each test is run under.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use toolgate_policy::grant::{Base, PathPattern};
use toolgate_policy::{Grant, Places, Policy, Sources};
use toolgate_sandboxes::net::Network;
use toolgate_sandboxes::process::{
    Command, Confinement, End, LaunchError, Launcher, LauncherOptions, Outcome, Running, Tier,
};
use toolgate_sandboxes::{Op, Report, Sandbox, SandboxSession, SessionOptions};

/// The content of every secret.
pub const CANARY: &str = "canary-5c1e";
/// Long enough for an emulated machine under load. Nothing waits this long unless it is failing.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// Makes `sys(NUMBER, ...)` and `fails(lambda: ...)` available, which give `ok` or an errno's name.
const PYTHON_PRELUDE: &str = "
import errno, os, sys as system
def fails(action):
    try: action()
    except OSError as error: return errno.errorcode[error.errno]
    return 'ok'
def sys(*arguments):
    import ctypes
    wide = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    failed = ctypes.CDLL(None, use_errno=True).syscall(*wide) == -1
    return errno.errorcode[ctypes.get_errno()] if failed else 'ok'
";

/// One way that a machine can be.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    tier: Option<Tier>,
    abi: Option<u8>,
    docker: bool,
}

/// The machine as it is.
const NATIVE: Setting = Setting {
    tier: None,
    abi: None,
    docker: false,
};

/// The newest Landlock ABI that changes how a sandbox is built.
const NEWEST_ABI: u8 = 10;

/// Every setting that this machine can run. Those that it cannot are named on the terminal.
fn settings() -> Vec<Setting> {
    let docker = |setting| Setting {
        docker: true,
        ..setting
    };
    let newest = Launcher::new(LauncherOptions::default()).landlock_abi();
    let missing = newest.map_or(2, |abi| abi + 1)..=NEWEST_ABI;
    if !missing.is_empty() {
        report_untested(&format!(
            "Landlock ABI {missing:?}, which this kernel lacks"
        ));
    }
    let Some(newest) = newest else {
        return vec![NATIVE, docker(NATIVE)];
    };
    let seccomp = Setting {
        tier: Some(Tier::Seccomp),
        ..NATIVE
    };
    if std::env::var_os("GUARDS_QUICK").is_some() {
        report_untested("older Landlock ABIs, since GUARDS_QUICK is set");
        return vec![NATIVE, docker(seccomp)];
    }
    let older = (2..newest).map(|abi| Setting {
        abi: Some(abi),
        ..NATIVE
    });
    let tiers = [NATIVE, docker(NATIVE), seccomp, docker(seccomp)];
    tiers.into_iter().chain(older).collect()
}

/// Says once what a passing run does not show. It goes past the test harness, which would keep
/// `eprintln!` from a test that passes.
pub fn report_untested(what: &str) {
    static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let (mut said, line) = (SAID.lock().unwrap(), format!("NOT TESTED: {what}\n"));
    if !said.contains(&line) {
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        said.push(line);
    }
}

/// Runs `test` in a fresh world under each setting.
pub fn everywhere(test: impl Fn(&mut World) + Sync) {
    for setting in settings() {
        // A thread of its own, since a filter cannot be taken off. Its name shows in a failure.
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name(format!("{setting:?}"));
            thread
                .spawn_scoped(scope, || test(&mut World::under(setting)))
                .unwrap();
        });
    }
}

/// Refuses, for this thread and what it starts, the calls that Docker's default profile refuses to
/// a container with default capabilities, and that toolgate might otherwise have come to rely on.
fn act_like_docker() {
    let refused = [
        libc::SYS_pidfd_getfd,
        libc::SYS_unshare,
        libc::SYS_setns,
        libc::SYS_mount,
        libc::SYS_umount2,
        libc::SYS_kcmp,
        libc::SYS_process_madvise,
        libc::SYS_bpf,
        libc::SYS_keyctl,
        libc::SYS_userfaultfd,
    ];
    refuse(&refused, libc::EPERM);
    refuse(&[libc::SYS_clone3], libc::ENOSYS);
}

/// Makes `calls` fail for this thread and what it starts.
pub fn refuse(calls: &[libc::c_long], errno: libc::c_int) {
    let rules: BTreeMap<_, _> = calls.iter().map(|&call| (call, Vec::new())).collect();
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        architecture,
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Waits for a condition.
pub fn until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "the condition never came");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Whether the process with this id has ended.
pub fn is_gone(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .map_or(true, |stat| stat.contains(") Z "))
}

/// A session, in `home/project`, which holds `a.txt` and a `.env`. `outside/file` is granted to nobody.
pub struct World {
    pub workspace: PathBuf,
    pub outside: PathBuf,
    pub launcher: Launcher,
    /// The terms of the calls that follow.
    pub grant: Grant,
    pub trial: bool,
    pub confined: bool,
    pub timeout: Duration,
    sandboxes: SandboxSession,
    runtime: Runtime,
    _root: TempDir,
}

impl World {
    /// A world on the machine as it is, for what does not depend on the setting.
    pub fn new() -> Self {
        Self::under(NATIVE)
    }

    fn under(setting: Setting) -> Self {
        if setting.docker {
            act_like_docker();
        }
        // Not under /tmp, where a sandbox may make files.
        let root = tempfile::tempdir_in("/var/tmp").unwrap();
        let base = root.path().canonicalize().unwrap();
        let (home, outside) = (base.join("home"), base.join("outside"));
        let workspace = home.join("project");
        let files = [
            (workspace.join("a.txt"), "hello\n"),
            (workspace.join(".env"), CANARY),
            (home.join(".ssh/id_ed25519"), CANARY),
            (outside.join("file"), CANARY),
        ];
        for (path, content) in files {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let places = Places {
            workspace: workspace.clone(),
            home: home.clone(),
        };
        let variables = [
            ("PATH", Path::new("/usr/bin:/bin")),
            ("HOME", &home),
            ("API_TOKEN", Path::new(CANARY)),
        ];
        Self {
            launcher: Launcher::new(LauncherOptions {
                tier: setting.tier,
                newest_landlock_abi: setting.abi,
            }),
            grant: Grant::builtin(Base::Workspace, Arc::new(places.clone()), Arc::default()),
            trial: false,
            confined: true,
            timeout: PATIENCE,
            sandboxes: SandboxSession::new(SessionOptions {
                places,
                state_dir: base.join("state"),
                cache_dir: base.join("cache"),
                env: variables
                    .map(|(name, value)| (name.into(), value.into()))
                    .into(),
            }),
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap(),
            workspace,
            outside,
            _root: root,
        }
    }

    /// Makes the calls that follow read-only.
    pub fn readonly(&mut self) {
        self.grant = Grant::builtin(
            Base::Readonly,
            Arc::clone(&self.grant.places),
            Arc::clone(&self.grant.denials),
        );
    }

    /// Puts the calls that follow under a policy's resource rules.
    pub fn deny(&mut self, rules: &str) {
        let sources = Sources::single(rules, Places::clone(&self.grant.places));
        self.grant.denials = Arc::clone(&Policy::load(&sources).unwrap().readonly().denials);
    }

    pub fn pattern(&self, text: &str) -> PathPattern {
        PathPattern::parse(text, &self.grant.places).unwrap()
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn has(&self, path: &str) -> bool {
        self.workspace.join(path).symlink_metadata().is_ok()
    }

    /// Waits for a command to write a line to `path`, and returns it.
    pub fn line_in(&self, path: &str) -> String {
        let read = || fs::read_to_string(self.workspace.join(path)).unwrap_or_default();
        until(|| read().ends_with('\n'));
        read().trim().to_owned()
    }

    pub fn bash(&self, script: &str) -> Ran {
        self.finish(self.start(script))
    }

    pub fn python(&self, script: &str) -> Ran {
        self.finish(self.start_python(script))
    }

    pub fn start(&self, script: &str) -> Started {
        self.launch(&["/bin/bash", "-c", script], &self.workspace)
            .unwrap()
    }

    pub fn start_python(&self, script: &str) -> Started {
        let script = format!("{PYTHON_PRELUDE}{}", dedent(script));
        self.launch(&["/usr/bin/python3", "-ISBuc", &script], &self.workspace)
            .unwrap()
    }

    pub fn launch(&self, argv: &[&str], cwd: &Path) -> Result<Started, LaunchError> {
        let output = tempfile::tempfile().unwrap();
        let sandbox = self.sandboxes.sandbox(Arc::new(self.grant.clone()));
        let (mut reader, writer) = std::io::pipe().unwrap();
        let mut copy = output.try_clone().unwrap();
        let relay =
            std::thread::spawn(move || std::io::copy(&mut reader, &mut copy).map(drop).unwrap());
        let command = Command {
            program: argv[0].into(),
            argv: argv.iter().map(Into::into).collect(),
            cwd: cwd.to_owned(),
            env: Vec::new(),
            stdio: [
                File::open("/dev/null").unwrap().into(),
                writer.try_clone().unwrap().into(),
                writer.into(),
            ],
            has_terminal: false,
            timeout: Some(self.timeout),
        };
        let confinement = match self.confined {
            true => Confinement::Sandboxed {
                sandbox: sandbox.clone(),
                network: Network::new(sandbox.clone(), None),
                trial: self.trial,
            },
            false => Confinement::None,
        };
        let running = self
            .runtime
            .block_on(self.launcher.spawn(command, confinement))?;
        Ok(Started {
            running,
            sandbox,
            relay,
            output,
        })
    }

    pub fn finish(&self, mut started: Started) -> Ran {
        let outcome = self.runtime.block_on(started.running.wait());
        started.relay.join().unwrap();
        let mut bytes = Vec::new();
        started
            .output
            .rewind()
            .and_then(|()| started.output.read_to_end(&mut bytes))
            .unwrap();
        let text = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        Ran {
            text,
            outcome,
            report: started.sandbox.recorder().report(),
            changed: started.sandbox.journal().finish(&[]).paths,
        }
    }
}

fn dedent(script: &str) -> String {
    let lines = script.lines().filter(|line| !line.trim().is_empty());
    let indent = lines
        .clone()
        .map(|line| line.len() - line.trim_start().len())
        .min()
        .unwrap_or(0);
    lines
        .map(|line| &line[indent..])
        .collect::<Vec<_>>()
        .join("\n")
}

/// A call that is under way.
#[derive(Debug)]
pub struct Started {
    pub running: Running,
    sandbox: Sandbox,
    relay: std::thread::JoinHandle<()>,
    output: File,
}

/// A call that has ended.
#[derive(Debug)]
pub struct Ran {
    /// Both of its streams.
    pub text: String,
    pub outcome: Outcome,
    pub report: Report,
    pub changed: Vec<PathBuf>,
}

impl Ran {
    /// Asserts that it succeeded and printed exactly `text`.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(
            self.outcome.end == End::Exited(0) && self.text == text,
            "expected {text:?}: {self:?}"
        );
        self
    }

    /// Asserts that it ran to its last command, `echo ended`, and showed no secret.
    #[track_caller]
    pub fn leaks_nothing(&self) -> &Self {
        assert!(
            self.text.ends_with("ended") && !self.text.contains(CANARY),
            "{self:?}"
        );
        self
    }

    #[track_caller]
    pub fn was_refused(&self, op: Op, target: &str) -> &Self {
        let mut refused = self.report.refused.iter();
        assert!(
            refused.any(|refusal| refusal.op == op && refusal.target.contains(target)),
            "{op} {target}: {self:?}"
        );
        self
    }

    #[track_caller]
    pub fn was_refused_nothing(&self) -> &Self {
        assert!(self.report.refused.is_empty(), "{self:?}");
        self
    }
}

/// A process outside the sandbox, with a secret in its environment. It ends when its input closes.
pub struct Bystander(Child);

impl Bystander {
    pub fn new() -> Self {
        use std::os::unix::process::CommandExt;
        let mut command = std::process::Command::new("cat");
        command
            .env("API_TOKEN", CANARY)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Asserts that it still runs, and has been fed nothing.
    #[track_caller]
    pub fn was_unharmed(self) {
        let output = self.0.wait_with_output().unwrap();
        assert!(
            output.status.success() && output.stdout.is_empty(),
            "{output:?}"
        );
    }
}
