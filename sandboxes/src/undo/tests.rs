//! Random operations, and their undo, leave the tree as it was.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::{OFlag, RenameFlags};
use nix::sys::stat::Mode;
use nix::sys::time::TimeSpec;
use toolgate_policy::grant::Base;
use toolgate_policy::{Grant, Places};

use super::*;
use crate::fs::{At, Metadata, Sandbox};
use crate::{SessionOptions, sys};

/// Each path's mode, with its content or its target.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

struct World {
    _scratch: tempfile::TempDir,
    session: SandboxSession,
    grant: Arc<Grant>,
    rng: fastrand::Rng,
}

impl World {
    fn new(seed: u64) -> Self {
        let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let places = Places {
            workspace: root.join("work"),
            home: root.join("home"),
        };
        fs::create_dir(&places.workspace).unwrap();
        let options = SessionOptions {
            places: places.clone(),
            state_dir: root.join("state"),
            cache_dir: root.join("cache"),
            env: Vec::new(),
        };
        Self {
            _scratch: scratch,
            session: SandboxSession::new(options),
            grant: Arc::new(Grant::builtin(
                Base::Workspace,
                places.into(),
                Arc::default(),
            )),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    fn tree(&self) -> Tree {
        let root = &self.grant.places.workspace;
        let look = |(inner, _)| {
            let path = root.join(&inner);
            let link = path.read_link().map(|target| sys::bytes(&target).to_vec());
            (
                inner,
                (
                    path.symlink_metadata().unwrap().mode(),
                    link.or_else(|_| fs::read(&path)).unwrap_or_default(),
                ),
            )
        };
        sys::tree(root).unwrap().into_iter().map(look).collect()
    }

    /// Few names, so that operations meet. One is not UTF-8.
    fn path(&mut self) -> PathBuf {
        let names: [&[u8]; 3] = [b"a", b"b", b"c%\xff"];
        (0..self.rng.usize(1..4))
            .map(|_| sys::as_path(names[self.rng.usize(..3)]))
            .collect()
    }

    /// Puts protected files in some folders, as the user would. They can move only with their folder.
    fn add_protected_files(&mut self) {
        let root = &self.grant.places.workspace;
        for (dir, kind) in sys::tree(root).unwrap() {
            if kind == sys::Kind::Dir && self.rng.bool() {
                let name = self.rng.choice([".env", ".envrc"]).unwrap();
                fs::write(root.join(dir).join(name), "KEY=value").unwrap();
            }
        }
    }

    /// Makes one call of random operations, many of which fail.
    fn call(&mut self, session: &str, operations: usize) -> Sandbox {
        let sandbox = self.session.sandbox(Arc::clone(&self.grant));
        sandbox.journal().describe(
            Label {
                session: session.into(),
                ..Label::default()
            },
            None,
        );
        for _ in 0..operations {
            let (a, b, text) = (self.path(), self.path(), self.rng.u32(..).to_string());
            let (a, b) = (At::from(a.as_path()), b.as_path());
            let write = |flags| {
                let file = sandbox.open(
                    a,
                    flags | OFlag::O_WRONLY | OFlag::O_CREAT,
                    Mode::from_bits_truncate(0o644),
                )?;
                Ok(File::from(file).write_all(text.as_bytes())?)
            };
            let mode = Mode::from_bits_truncate(0o700 | self.rng.u32(..0o100));
            let _ = match self.rng.u8(..17) {
                0..=2 => sandbox.make_dir(a, mode),
                3 | 4 => write(OFlag::O_TRUNC),
                5 => write(OFlag::O_APPEND),
                6 => sandbox
                    .remove(a, false)
                    .or_else(|_| sandbox.remove(a, true)),
                7 | 8 => sandbox.rename(a, b.into(), RenameFlags::empty()),
                9 => sandbox.rename(a, b.into(), RenameFlags::RENAME_EXCHANGE),
                10 => sandbox.symlink(b, a),
                11 => sandbox.link(a, false, b.into()),
                12 => sandbox.set_metadata(a, true, &Metadata::Mode(mode)),
                13 | 14 => {
                    let time = TimeSpec::new(self.rng.i64(0..1 << 30), 0);
                    sandbox.set_metadata(a, true, &Metadata::Times([time; 2]))
                }
                // A folder is made anew, and one thing is moved back into it.
                15 => {
                    let inner = self.path();
                    let (from, to) = (b.join(&inner), a.path.join(&inner));
                    let rename = |from, to| sandbox.rename(from, to, RenameFlags::empty());
                    rename(a, b.into())
                        .and_then(|()| sandbox.make_dir(a, mode))
                        .and_then(|()| rename(from.as_path().into(), to.as_path().into()))
                }
                _ => sandbox.rename(
                    a,
                    self.session.temp_dir().unwrap().join(text).as_path().into(),
                    RenameFlags::empty(),
                ),
            };
        }
        sandbox
    }

    #[track_caller]
    fn undo(&self, target: &Target) -> Change {
        Undo::plan(&self.session, target, OnConflict::Stop)
            .unwrap()
            .run(Label::default())
            .unwrap()
            .change
            .unwrap()
    }
}

#[test]
fn each_call_is_taken_back_and_so_is_each_undo() {
    let mut undone = 0;
    for seed in 0..60 {
        let mut world = World::new(seed);
        world.call("first", 60).journal().finish(&[]);
        if seed % 2 == 0 {
            world.add_protected_files();
        }
        let mut trees = vec![world.tree()];
        for _ in 0..3 {
            if world
                .call("second", 25)
                .journal()
                .finish(&[])
                .change
                .is_some()
            {
                trees.push(world.tree());
            }
        }
        if trees.len() > 1 {
            let undo = world.undo(&Target::Session("second".into()));
            assert_eq!(world.tree(), trees[0], "seed {seed}");
            world.undo(&Target::Change(undo.id().into()));
        }
        while let [.., before, after] = trees.as_slice() {
            assert_eq!(world.tree(), *after, "seed {seed}");
            world.undo(&Target::Latest);
            assert_eq!(world.tree(), *before, "seed {seed}");
            trees.pop();
            undone += 1;
        }
    }
    assert!(undone > 120);
}

/// Dropping a sandbox that was not finished leaves on disk just what a kill does.
#[test]
fn a_call_that_was_killed_is_taken_back() {
    let mut undone = 0;
    for seed in 100..160 {
        let mut world = World::new(seed);
        world.call("first", 60).journal().finish(&[]);
        let before = world.tree();
        drop(world.call("second", 40));
        let (target, after) = (Target::Session("second".into()), world.tree());
        if after != before {
            // Another test's child may still hold a copy of the log's descriptor, and so its lock.
            while !world.session.journal().running().unwrap().is_empty() {}
            assert!(world.undo(&target).is_undo());
            undone += 1;
        }
        assert_eq!(world.tree(), before, "seed {seed}");
    }
    assert!(undone > 50);
}

#[test]
fn an_undo_plants_nothing_where_a_repository_has_come_to_be() {
    let mut world = World::new(0);
    let x = world.grant.places.workspace.join("x");
    fs::create_dir(&x).unwrap();
    fs::write(x.join("config"), "[core]\nfsmonitor = ./run\n").unwrap();
    let sandbox = world.call("", 0);
    sandbox.remove(Path::new("x/config").into(), false).unwrap();
    sandbox.journal().finish(&[]);
    fs::create_dir(x.join("objects")).unwrap();
    fs::write(x.join("HEAD"), "").unwrap();
    let undone = Undo::plan(&world.session, &Target::Latest, OnConflict::Stop)
        .unwrap()
        .run(Label::default());
    assert!(
        matches!(undone, Err(UndoError::Failed { .. })),
        "{undone:?}"
    );
    assert!(!x.join("config").exists());
}
