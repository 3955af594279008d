//! Judging and opening paths, beside the bare system call, with no command in between.

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use toolgate_policy::grant::Base;
use toolgate_policy::{Access, Grant, Places};
use toolgate_sandboxes::{SandboxSession, SessionOptions};

use crate::harness::compare;
use crate::support::World;

fn thousand<T>(mut once: impl FnMut() -> T) -> impl FnMut() {
    move || (0..1000).for_each(|_| drop(black_box(once())))
}

pub fn paths() {
    let world = World::new();
    let places = Places {
        workspace: world.work.clone(),
        home: world.home.clone(),
    };
    let grant = Grant::builtin(Base::Workspace, Arc::new(places.clone()), Arc::default());
    let sandboxes = SandboxSession::new(SessionOptions {
        places,
        state_dir: world.root.join("state"),
        cache_dir: world.root.join("cache"),
        env: Vec::new(),
    });
    let sandbox = sandboxes.sandbox(Arc::new(grant));
    let source = world.write("src/parser/tokens.rs", "");
    let cases = [
        ("in the workspace", source.as_path()),
        ("in `/usr`", Path::new("/usr/include/stdio.h")),
        ("through a symlink", Path::new("/bin/sh")),
        ("of a missing file", Path::new("/usr/include/missing.h")),
    ];
    let bare = |path| ("`open`", thousand(move || std::fs::File::open(path)));
    compare(
        51,
        (
            "1,000 judgements",
            thousand(|| sandbox.judge(&source, Access::Read)),
        ),
        bare(source.as_path()),
    );
    for (place, path) in cases {
        let open = || sandbox.open(path.into(), OFlag::O_RDONLY, Mode::empty());
        compare(
            51,
            (&format!("1,000 opens {place}"), thousand(open)),
            bare(path),
        );
    }
}
