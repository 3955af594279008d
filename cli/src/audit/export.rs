//! `toolgate audit export`.

use anyhow::{Context, Result};
use toolgate_engine::count;
use toolgate_engine::history::export::{Collector, Export};

use super::{LogFile, POLL, progress, status};
use crate::style;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogFile,
    /// The collector's OTLP/HTTP address [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// A header for each request; put secret ones in OTEL_EXPORTER_OTLP_HEADERS
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Keep sending records as they are written, and wait for a collector that is down
    #[arg(short, long)]
    follow: bool,
    /// Send the whole log, not only what is new to this collector
    #[arg(long)]
    restart: bool,
    /// Print the requests for the whole log, one a line, and send nothing
    #[arg(long, conflicts_with_all = ["endpoint", "header", "restart"])]
    print: bool,
}

pub fn run(args: &Args) -> Result<u8> {
    let log = args.log.path()?;
    let (mut export, reader) = if args.print {
        Export::to_writer(&log, std::io::stdout())?
    } else {
        let retries = if args.follow { u32::MAX } else { 4 };
        let headers = args.header.iter().map(|flag| header(flag));
        let headers: Vec<_> = headers.collect::<Result<_>>()?;
        let collector = Collector::new(args.endpoint.as_deref(), &headers, retries)?;
        Export::to_collector(&log, collector, args.restart, style::warning)?
    };
    let mut walk = progress::walk(reader);
    if args.follow {
        loop {
            walk.available(|entry, record| export.add(entry, &record))?;
            export.flush()?;
            std::thread::sleep(10 * POLL);
        }
    }
    walk.all(|entry, record| export.add(entry, &record))?;
    export.flush()?;
    if !args.print {
        let (sent, last) = (count(export.sent, "record"), export.last.seq());
        style::remark(style::GOOD, &format!("sent {sent}, up to record {last}"));
    }
    Ok(status(&walk).max((export.rejected > 0).into()))
}

/// Parses `--header`. clap is not used for this, since its error would repeat a value that may be a secret.
fn header(flag: &str) -> Result<(String, String)> {
    let (name, value) = flag
        .split_once([':', '='])
        .context("--header takes NAME: VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
