//! `toolgate audit report`.

use std::io::{self, Write};

use anyhow::Result;
use clap::builder::PossibleValue;
use toolgate_engine::audit::Reader;
use toolgate_engine::history::report::{Format, render};

use super::filter::FilterFlags;
use super::{LogFile, progress, status};
use crate::common::one_of;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogFile,
    /// A page for a browser, or a summary for a CI job
    #[arg(long, default_value = "html", value_parser = one_of::<Format>(["html".into(), PossibleValue::new("markdown").alias("md")]))]
    format: Format,
    #[command(flatten)]
    filter: FilterFlags,
}

pub fn run(args: &Args) -> Result<u8> {
    let mut walk = progress::walk(Reader::open(&args.log.path()?)?);
    let page = render(&mut walk, &args.filter.filter(), args.format)?;
    writeln!(io::stdout(), "{}", page.trim_end())?;
    Ok(status(&walk))
}
