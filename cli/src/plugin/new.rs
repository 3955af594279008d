//! `toolgate plugin new`: a small Rust plugin to start from.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use toolgate_engine::plugins::{Manifest, check_name};

/// Each file's path and text. `NAME` stands for the plugin's.
const FILES: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("template/Cargo.toml.in")),
    (Manifest::FILE, include_str!("template/plugin.toml.in")),
    ("src/main.rs", include_str!("template/main.rs.in")),
    (".gitignore", "/target\n"),
];

const NEXT_STEPS: &str = "\
Wrote the plugin NAME. To build and add it:

    rustup target add wasm32-wasip2
    cd NAME
    cargo build --release --target wasm32-wasip2
    toolgate plugin add .
";

pub(super) fn run(name: &str, out: &mut impl Write) -> Result<()> {
    check_name(name)?;
    let folder = Path::new(name);
    // This fails if the folder exists, so nothing of the user's is overwritten.
    fs::create_dir(folder).with_context(|| format!("cannot make the folder {name}"))?;
    fs::create_dir(folder.join("src"))?;
    for (file, text) in FILES {
        let path = folder.join(file);
        fs::write(&path, text.replace("NAME", name))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(out.write_all(NEXT_STEPS.replace("NAME", name).as_bytes())?)
}
