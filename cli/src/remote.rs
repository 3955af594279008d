//! `toolgate remote`: serving the page, and pairing and revoking devices.

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anstyle::{AnsiColor, Color, Style};
use anyhow::{Context, Result, ensure};
use nix::sys::termios::{FlushArg, tcflush};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use toolgate_engine::audit::Respondent;
use toolgate_engine::setup::Dirs;
use toolgate_engine::visible;
use toolgate_remote::{Address, Devices, Invitation, Options, Role, Server, TlsFiles, Url};

use crate::common::{Interrupts, block_on, failing_with_1};
use crate::show::age;
use crate::style::{self, BOLD, GOOD, WARY};

const MAX_LINK_LIFETIME: Duration = Duration::from_secs(60 * 60);
/// White on black, so that the QR code scans whatever the terminal's colours are.
const QR_CODE: Style = AnsiColor::BrightWhite
    .on_default()
    .bg_color(Some(Color::Ansi(AnsiColor::Black)));

const EXAMPLES: &str = "\
With no command it serves the page until Ctrl-C, and prints a link that pairs one device.

Examples:
  toolgate remote
  toolgate remote --url https://box.example.ts.net   Behind `tailscale serve 7466`
  toolgate remote pair --view-only
  toolgate remote devices --revoke Pixel";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// The address and port to listen on. Any but loopback needs --tls-cert
    #[arg(long, value_name = "ADDRESS", default_value_t = Address::USUAL, value_parser = address)]
    listen: SocketAddr,

    /// What the devices call the page, as behind a tunnel
    #[arg(long)]
    url: Option<Url>,

    /// Speak TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// That certificate's key, where no sandbox can read it
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Let devices start tasks in this folder; may be repeated
    #[arg(long, value_name = "DIR")]
    workspace: Vec<PathBuf>,

    /// Print no pairing link
    #[arg(long, conflicts_with_all = ["view_only", "expires"])]
    no_pair: bool,

    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Args)]
struct Terms {
    /// The device may follow sessions, but not answer or steer them
    #[arg(long)]
    view_only: bool,

    /// How long the link works, an hour at most
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = lifetime)]
    expires: Duration,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Pair one more device with the page that is being served
    Pair(Terms),
    /// List the paired devices, or revoke one
    Devices {
        /// Shut this device out, at once
        #[arg(long, value_name = "ID|NAME")]
        revoke: Option<String>,
        /// Shut them all out
        #[arg(long, conflicts_with = "revoke")]
        revoke_all: bool,
        /// Print them as a JSON list
        #[arg(long, conflicts_with_all = ["revoke", "revoke_all"])]
        json: bool,
    },
}

fn address(text: &str) -> Result<SocketAddr> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    let address = port.map_or_else(|_| text.parse(), |port| Ok(([127, 0, 0, 1], port).into()));
    address.context("expected a port, or an address with one, such as 127.0.0.1:7466")
}

fn lifetime(text: &str) -> Result<Duration> {
    let lifetime = crate::run::duration(text)?;
    ensure!(
        lifetime <= MAX_LINK_LIFETIME,
        "a link works for an hour at most"
    );
    Ok(lifetime)
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let devices = Devices::new(&Dirs::of_this_user()?);
    failing_with_1(match &args.command {
        None => block_on(serve(args, &devices)),
        Some(Command::Pair(terms)) => block_on(pair(&devices, terms)),
        Some(Command::Devices {
            revoke: None,
            revoke_all: false,
            json,
        }) => list(&devices, *json),
        Some(Command::Devices { revoke: wanted, .. }) => revoke(&devices, wanted.as_deref()),
    })
}

async fn serve(args: &Args, devices: &Devices) -> Result<u8> {
    let mut interrupts = Interrupts::catch()?;
    let tls = args.tls_cert.clone().zip(args.tls_key.clone());
    let server = Server::start(Options {
        address: Address {
            listen: args.listen,
            url: args.url.clone(),
            tls: tls.map(|(certificate, key)| TlsFiles { certificate, key }),
        },
        workspaces: args.workspace.clone(),
        program: std::env::current_exe().context("toolgate cannot find its own program")?,
        report: Box::new(style::note),
    })
    .await?;
    let (url, local) = (server.url(), server.local_address());
    writeln!(
        anstream::stdout(),
        "Serving {BOLD}{url}{BOLD:#} on {local} until Ctrl-C."
    )?;
    if local.ip().is_loopback() && args.url.is_none() {
        let hint = "only this machine can open that; a phone needs a tunnel and --url, as in `toolgate remote --help`";
        style::note(hint);
    }
    if args.url.is_none() && args.tls_cert.is_none() && local.port() != Address::USUAL.port() {
        style::warning(
            "pair only a browser that has never opened another server on this port, which could have left a script behind",
        );
    }
    let pair_once = async {
        if !args.no_pair
            && let Err(error) = pair(devices, &args.terms).await
        {
            style::note(&error.to_string());
        }
        std::future::pending().await
    };
    tokio::select! {
        () = server.run() => {}
        () = pair_once => {}
        _ = interrupts.next() => {}
    }
    server.close()?;
    Ok(0)
}

async fn pair(devices: &Devices, terms: &Terms) -> Result<u8> {
    let (role, powers) = match terms.view_only {
        true => (Role::View, "read every session"),
        false => (Role::Control, "read, approve and steer every session"),
    };
    let mut invitation = Invitation::open(devices, role, terms.expires).await?;
    let mut out = anstream::stdout();
    if io::stdout().is_terminal() {
        writeln!(out)?;
        for line in invitation.qr_code().lines() {
            writeln!(out, "  {QR_CODE}{line}{QR_CODE:#}")?;
        }
    }
    let (link, lifetime) = (invitation.link(), age(terms.expires));
    writeln!(
        out,
        "\nTo pair a device, open this on it. It works once, for {lifetime}:\n  {link}\n"
    )?;

    let candidate = invitation.candidate().await?;
    // What was typed ahead was meant for something else, and must not pass for a yes.
    let _ = tcflush(io::stdin(), FlushArg::TCIFLUSH);
    write!(
        out,
        "{WARY}? \"{}\" wants to pair.{WARY:#} It could then {powers}.\n  Does your device show {BOLD}{}{BOLD:#}? {BOLD}y{BOLD:#}es or {BOLD}n{BOLD:#}o: ",
        candidate.name, candidate.code
    )?;
    out.flush()?;
    let mut line = String::new();
    BufReader::new(tokio::io::stdin())
        .read_line(&mut line)
        .await?;
    if !["y", "yes"].contains(&line.trim().to_lowercase().as_str()) {
        writeln!(
            out,
            "Not paired. `toolgate remote pair` makes another link."
        )?;
        return Ok(1);
    }
    let id = invitation.confirm().await?;
    writeln!(out, "{GOOD}Paired{GOOD:#} {} ({id}).", candidate.name)?;
    Ok(0)
}

fn list(devices: &Devices, as_json: bool) -> Result<u8> {
    let (all, mut out) = (devices.list()?, io::stdout());
    if as_json {
        let rows = all.iter().map(|it| {
            json!({"id": it.id, "name": it.name, "role": it.role, "paired": it.paired, "expires": it.expires(), "notified": it.is_notified()})
        });
        writeln!(out, "{:#}", rows.collect::<Value>())?;
        return Ok(0);
    }
    if all.is_empty() {
        style::note("no device is paired");
    }
    for device in all {
        let (id, name, role) = (&device.id, visible(&device.name), device.role.name());
        let day = device.paired.strftime("%F");
        let notified = match device.is_notified() {
            true => ", notified",
            false => "",
        };
        let end = device.expires().strftime("%F");
        writeln!(
            out,
            "{id}  {name:<24}  {role:<9}  paired {day}, expires {end} if unused{notified}"
        )?;
    }
    Ok(0)
}

fn revoke(devices: &Devices, wanted: Option<&str>) -> Result<u8> {
    for device in devices.revoke(wanted, &Respondent::on("command"))? {
        writeln!(
            io::stdout(),
            "Revoked {} ({}).",
            visible(&device.name),
            device.id
        )?;
    }
    Ok(0)
}
