//! `sandbox` blocks.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Compiler, scope};
use crate::error::{Fault, LoadError};
use crate::grant::{Grant, Limits};
use crate::rules::READONLY;
use crate::source::{File, Layer, statements};
use crate::syntax::{Kind, Sandbox, Setting};

/// How many sandboxes may build on one another.
const MAX_DEPTH: usize = 16;

const MILLISECONDS: &[(&str, u64)] = &[("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
#[rustfmt::skip]
const BYTES: &[(&str, u64)] = &[
    ("B", 1), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40),
    ("kB", 1000), ("KB", 1000), ("MB", 1_000_000), ("GB", 1_000_000_000),
];

/// The blocks of a layer that have not been built yet.
type Pending<'a> = FxHashMap<String, (&'a File, &'a Sandbox)>;

impl<'a> Compiler<'a> {
    pub(super) fn declare_sandboxes(&mut self, files: &'a [Arc<File>]) -> Result<(), LoadError> {
        let (mut pending, mut names) = (Pending::default(), Vec::new());
        for (file, statement) in statements(files) {
            let Kind::Sandbox(block) = &statement.kind else {
                continue;
            };
            let name = file.read(&block.name).into_owned();
            let is_taken = scope::builtin(&name).is_some() || name == "none";
            if is_taken || pending.insert(name.clone(), (file, block)).is_some() {
                let message = format!("there is already a sandbox named `{name}`");
                let help = "give this one another name, and build it `from` that one";
                return Err(file.error(block.name.fault(message).help(help)));
            }
            names.push(name);
        }
        names
            .iter()
            .try_for_each(|name| self.build(name, &mut pending, &mut Vec::new()))
    }

    /// Builds a block, after its base. `waiting` is the chain of unbuilt blocks that led here, to detect a cycle.
    fn build(
        &mut self,
        name: &str,
        pending: &mut Pending<'a>,
        waiting: &mut Vec<String>,
    ) -> Result<(), LoadError> {
        let Some((file, block)) = pending.remove(name) else {
            return Ok(());
        };
        let base = file.read(&block.base);
        let extends_farther = base == name && self.scope.sandboxes.contains_key(name);
        waiting.push(name.to_owned());
        let endless = || {
            let message = format!(
                "`{name}` builds on itself, or on a chain of more than {MAX_DEPTH} sandboxes"
            );
            let fault = block.base.fault(message);
            file.error(fault.help("start from `readonly` or `workspace`"))
        };
        if (waiting.iter().any(|name| *name == base) && !extends_farther)
            || waiting.len() > MAX_DEPTH
        {
            return Err(endless());
        }
        self.build(&base, pending, waiting)?;
        let base = self.scope.sandbox(file, &block.base)?;
        let (Some(base), Some(&depth)) = (self.sandboxes.get(base), self.depths.get(base)) else {
            return Ok(());
        };
        // `waiting` counts only unbuilt blocks, so a chain that is built already is measured here.
        if depth == MAX_DEPTH {
            return Err(endless());
        }
        let mut grant = Grant {
            name: name.to_owned(),
            ..base.clone()
        };
        for setting in &block.grants {
            self.grant(file, setting, &mut grant)?;
        }
        for setting in &block.limits {
            limit(file, setting, &mut grant.limits).map_err(|fault| file.error(fault))?;
        }
        let place = if file.layer == Layer::Untrusted {
            READONLY
        } else {
            self.sandboxes.push(grant);
            self.depths.push(depth + 1);
            self.sandboxes.len() - 1
        };
        self.scope.sandboxes.insert(file.read(&block.name), place);
        Ok(())
    }
}

fn limit(file: &File, setting: &Setting, limits: &mut Limits) -> Result<(), Fault> {
    let token = setting.values.first().unwrap_or(&setting.key);
    let text = file.read(token);
    let amount = |units: &[(&str, u64)], usage: &str| {
        let in_unit = |&(unit, scale): &(&str, u64)| {
            let number: u64 = text.strip_suffix(unit)?.parse().ok()?;
            number.checked_mul(scale).filter(|&amount| amount > 0)
        };
        units.iter().find_map(in_unit).ok_or_else(|| {
            let fault = token.fault(format!("`{text}` is not a valid amount"));
            fault.help(format!("write a whole number above zero{usage}"))
        })
    };
    let time = || amount(MILLISECONDS, " and a unit: `500ms`, `30s`, `10m`, `2h`");
    let size = || amount(BYTES, " and a unit: `512KiB`, `64MiB`, `4GiB`");
    match &*file.read(&setting.key) {
        "time" => limits.time = Some(Duration::from_millis(time()?)),
        "memory" => limits.memory = Some(size()?),
        "disk" => limits.disk = Some(size()?),
        "output" => limits.output = Some(size()?),
        "processes" => limits.processes = Some(amount(&[("", 1)], "")?),
        other => {
            let message = format!("there is no limit named `{other}`");
            let known = ["time", "memory", "disk", "processes", "output"];
            return Err(setting.key.fault(message).suggest(other, known));
        }
    }
    Ok(())
}
