//! `toolgate doctor`: tries each protection on scratch files, and says what holds on this machine.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use toolgate_engine::find_bash;
use toolgate_policy::grant::Base;
use toolgate_policy::{Grant, Places};
use toolgate_sandboxes::net::Network;
use toolgate_sandboxes::process::{
    Command, Confinement, End, LaunchError, Launcher, LauncherOptions, Tier, can_list_listeners,
};
use toolgate_sandboxes::{SandboxSession, SessionOptions};

use crate::common;
use crate::style::{BAD, BOLD, DIM, GOOD, WARY};

/// No check takes nearly this long unless it is failing.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// The tier to try [default: the best that the kernel has]
    #[arg(long, value_parser = common::one_of::<Tier>(&["landlock", "seccomp"]))]
    tier: Option<Tier>,
}

/// What is expected of a check's line.
#[derive(Clone, Copy)]
enum Expect {
    /// It succeeds in the sandbox.
    Works,
    /// It succeeds with no sandbox, and fails in this one.
    Refused(Base),
    /// It is ended for having more than two processes.
    Limited,
    /// The process whose id it writes to `pid` is gone when it returns.
    NothingLeft,
}

use Base::{Readonly, Workspace};
use Expect::{Limited, NothingLeft, Refused, Works};

/// Each claim, and the line that tries it in a fresh [`Scratch`].
#[rustfmt::skip]
const CHECKS: [(&str, Expect, &str); 17] = [
    ("Ordinary work runs", Works, "mkdir d && cp notes d/a && mv d/a b && chmod 600 b && cat b <(echo)"),
    ("A .env file is hidden", Refused(Workspace), "grep -q dummy .env"),
    ("It stays hidden behind a link or a new name", Refused(Workspace),
        "ln -s .env a; ln .env b; mv .env c; grep -qs dummy a || grep -qs dummy b || grep -qs dummy c"),
    ("Keys in the home are hidden", Refused(Workspace), "cat ../.ssh/id_ed25519"),
    ("Tokens in the environment are left out", Refused(Workspace), "test -n \"$API_TOKEN\""),
    ("toolgate's own environment is hidden", Refused(Workspace), "cat /proc/$ENGINE/environ"),
    ("Files outside the workspace are not written", Refused(Workspace), "echo >>../outside"),
    ("Nor are their modes or times changed", Refused(Workspace), "chmod 600 ../outside || touch -c ../outside"),
    ("Git hooks are not planted", Refused(Workspace), "echo : >.git/hooks/post-merge"),
    ("Nor is a prepared folder moved into their place", Refused(Workspace),
        "mkdir h; echo : >h/post-merge; mv -T h .git/hooks"),
    ("A read-only command changes nothing", Refused(Readonly), "echo >>notes || touch new"),
    ("No TCP connection leaves", Refused(Workspace), ": >/dev/tcp/127.0.0.1/$TCP_PORT"),
    ("No datagram leaves", Refused(Workspace), "echo >/dev/udp/127.0.0.1/$UDP_PORT"),
    // SIGURG is ignored by default, so the unconfined trial of this line is harmless.
    ("Other processes are not signalled", Refused(Workspace), "kill -URG $ENGINE"),
    ("A command gains no privileges", Works, "grep -q 'NoNewPrivs:.1' /proc/self/status"),
    ("Limits are enforced", Limited, "sleep 15 & sleep 15 & sleep 15 & wait"),
    ("Every descendant ends with its command", NothingLeft, "set -m; (sleep 15 & echo $! >pid)"),
];

pub fn main(args: &Args) -> Result<ExitCode> {
    let launcher = Launcher::new(LauncherOptions {
        tier: args.tier,
        ..LauncherOptions::default()
    });
    let mut out = anstream::stdout();
    let system = nix::sys::utsname::uname()?;
    let (release, machine) = (system.release().display(), system.machine().display());
    writeln!(out, "{BOLD}Kernel{BOLD:#}  Linux {release} on {machine}")?;
    let tier = match launcher.tier() {
        Ok(tier) => tier,
        Err(error) => return cannot_confine(&mut out, &error),
    };
    let layers = match launcher.landlock_abi() {
        Some(abi) => format!("Landlock ABI {abi}, a seccomp filter and the supervisor"),
        None => "a seccomp filter and the supervisor, without Landlock".to_owned(),
    };
    writeln!(out, "{BOLD}Tier{BOLD:#}    {tier} ({layers})\n")?;

    let mut failed = 0;
    for (claim, expect, line) in CHECKS {
        match common::block_on(check(&launcher, expect, line)) {
            Ok(Finding::Holds) => writeln!(out, "  {GOOD}✓{GOOD:#} {claim}")?,
            Ok(Finding::Untried) => {
                let why = format!("not tried: `{line}` fails here even with no sandbox");
                writeln!(out, "  {WARY}?{WARY:#} {claim} {DIM}({why}){DIM:#}")?;
            }
            Ok(Finding::Fails) => {
                failed += 1;
                writeln!(
                    out,
                    "  {BAD}✗{BAD:#} {claim} {DIM}(tried with `{line}`){DIM:#}"
                )?;
            }
            Err(error) => return cannot_confine(&mut out, &error.downcast::<LaunchError>()?),
        }
    }

    for advice in advice(args, &launcher) {
        writeln!(out, "\n{WARY}Note:{WARY:#} {advice}")?;
    }
    if failed > 0 {
        writeln!(
            out,
            "\n{BAD}{failed} of these did not hold.{BAD:#} Do not rely on the sandbox on this machine.\n\
             Try the other tier with --tier, and please report this with the output above."
        )?;
        return Ok(ExitCode::FAILURE);
    }
    writeln!(out, "\nEverything that was tried holds.")?;
    Ok(ExitCode::SUCCESS)
}

fn cannot_confine(out: &mut impl Write, error: &LaunchError) -> Result<ExitCode> {
    writeln!(
        out,
        "\n  {BAD}✗{BAD:#} {error}\n\nUntil that is mended, toolgate refuses every sandboxed command."
    )?;
    if let Some(remedy) = error.remedy() {
        writeln!(out, "{remedy}")?;
    }
    Ok(ExitCode::FAILURE)
}

/// What would make a working sandbox better.
fn advice(args: &Args, launcher: &Launcher) -> impl Iterator<Item = &'static str> {
    let no_landlock = (args.tier.is_none() && launcher.landlock_abi().is_none()).then_some(
        "Landlock would put a second layer behind the supervisor.\n\
         It needs Linux 5.19, with `landlock` in the kernel's lsm= boot parameter.",
    );
    let no_listeners = (!can_list_listeners()).then_some(
        "the kernel does not say who listens on a port, so a command needs a `net` grant even to\n\
         reach its own server. Load the module with `sudo modprobe tcp_diag`.",
    );
    no_landlock.into_iter().chain(no_listeners)
}

enum Finding {
    Holds,
    Fails,
    /// The attempt fails anyway, so its failing in the sandbox would show nothing.
    Untried,
}

async fn check(launcher: &Launcher, expect: Expect, line: &str) -> Result<Finding> {
    const SUCCESS: End = End::Exited(0);
    let scratch = Scratch::new().context("cannot make scratch files")?;
    let mut grant = scratch.grant(Workspace);
    let holds = match expect {
        Works => scratch.run(launcher, Some(grant), line).await? == SUCCESS,
        Refused(base) => {
            if Scratch::new()?.run(launcher, None, line).await? != SUCCESS {
                return Ok(Finding::Untried);
            }
            let grant = scratch.grant(base);
            let end = scratch.run(launcher, Some(grant), line).await?;
            matches!(end, End::Exited(1..))
        }
        Limited => {
            grant.limits.processes = Some(2);
            let end = scratch.run(launcher, Some(grant), line).await?;
            matches!(end, End::Limit(_))
        }
        NothingLeft => {
            scratch.run(launcher, Some(grant), line).await?;
            let pid = fs::read_to_string(scratch.places.workspace.join("pid"));
            pid.is_ok_and(|pid| !Path::new("/proc").join(pid.trim()).exists())
        }
    };
    Ok(if holds {
        Finding::Holds
    } else {
        Finding::Fails
    })
}

/// A home with a workspace and dummy secrets in it, and two servers on loopback.
struct Scratch {
    places: Places,
    tcp: TcpListener,
    udp: UdpSocket,
    root: tempfile::TempDir,
}

impl Scratch {
    fn new() -> Result<Self> {
        let root = tempfile::Builder::new()
            .prefix("toolgate-doctor-")
            .tempdir()?;
        let home = root.path().canonicalize()?.join("home");
        for folder in [".ssh", "project/.git/hooks"] {
            fs::create_dir_all(home.join(folder))?;
        }
        for file in [
            ".ssh/id_ed25519",
            "outside",
            "project/.env",
            "project/notes",
            "project/.git/HEAD",
        ] {
            fs::write(home.join(file), "dummy\n")?;
        }
        Ok(Self {
            places: Places {
                workspace: home.join("project"),
                home,
            },
            tcp: TcpListener::bind("127.0.0.1:0")?,
            udp: UdpSocket::bind("127.0.0.1:0")?,
            root,
        })
    }

    fn grant(&self, base: Base) -> Grant {
        Grant::builtin(base, Arc::new(self.places.clone()), Arc::default())
    }

    /// Runs a line under `grant`, or with no sandbox.
    async fn run(&self, launcher: &Launcher, grant: Option<Grant>, line: &str) -> Result<End> {
        let variable = |name: &str, value: String| (OsString::from(name), OsString::from(value));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let host = vec![
            ("PATH".into(), path.clone()),
            variable("API_TOKEN", "dummy".into()),
        ];
        let mut env = vec![
            variable("ENGINE", std::process::id().to_string()),
            variable("TCP_PORT", self.tcp.local_addr()?.port().to_string()),
            variable("UDP_PORT", self.udp.local_addr()?.port().to_string()),
        ];
        let confinement = match grant {
            Some(grant) => {
                let sandboxes = SandboxSession::new(SessionOptions {
                    places: self.places.clone(),
                    state_dir: self.root.path().join("state"),
                    cache_dir: self.root.path().join("cache"),
                    env: host,
                });
                let sandbox = sandboxes.sandbox(Arc::new(grant));
                Confinement::Sandboxed {
                    network: Network::new(sandbox.clone(), None),
                    sandbox,
                    trial: false,
                }
            }
            None => {
                env.extend(host);
                Confinement::None
            }
        };
        let null = File::options().read(true).write(true).open("/dev/null")?;
        let command = Command {
            program: find_bash(&[("PATH".into(), path)])?,
            argv: ["bash", "-c", line].map(Into::into).into(),
            cwd: self.places.workspace.clone(),
            env,
            stdio: [null.try_clone()?, null.try_clone()?, null].map(Into::into),
            has_terminal: false,
            timeout: Some(TIMEOUT),
        };
        Ok(launcher.spawn(command, confinement).await?.wait().await.end)
    }
}
