//! `toolgate changes accept` and `drop`: changes to protected paths that wait for a person.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use toolgate_engine::changes::{Held, held_diff};
use toolgate_engine::journal::Change;
use toolgate_engine::{Engine, count};

use super::JournalFlags;
use super::draw::name;
use crate::common::Interrupts;
use crate::show;
use crate::style::{self, WARY};

pub async fn settle(id: &str, accept: bool, flags: &JournalFlags) -> Result<u8> {
    let engine = Engine::builder(flags.setup()?)
        .interface("changes")
        .build()?;
    let change = engine.journal().change(id)?;
    let held = Held::waiting_in(&change)?;
    ensure!(!held.is_empty(), "nothing of {} is waiting", change.id());
    // Signals are caught and ignored, so that the changes are not left half applied.
    let _uninterrupted = Interrupts::catch()?;
    let done = engine.settle_held(change, accept).await?;
    let paths = count(held.len(), "path");
    if !accept {
        style::note(&format!("dropped the changes to {paths}"));
        return Ok(0);
    }
    let diff = show::diff(&held_diff(&held, engine.workspace()));
    write!(anstream::stdout(), "{diff}")?;
    let mut said = format!("applied the changes to {paths}");
    if let Some(id) = done.id {
        said += &format!("; `toolgate undo {id}` takes that back");
    }
    style::note(&said);
    Ok(0)
}

/// Lists what `change` has waiting, if anything, with the diff if `lines`.
pub fn draw(out: &mut impl Write, change: &Change, workspace: &Path, lines: bool) -> Result<()> {
    let (held, id) = (Held::waiting_in(change)?, change.id());
    if held.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        " {WARY}Held until `toolgate changes accept {id}` or `drop {id}`:{WARY:#}"
    )?;
    if lines {
        return Ok(write!(out, "{}", show::diff(&held_diff(&held, workspace)))?);
    }
    for held in &held {
        writeln!(out, "   {}", name(&held.path, workspace))?;
    }
    Ok(())
}
