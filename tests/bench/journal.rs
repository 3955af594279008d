//! What keeping every change adds, beside a session with the journal off.

use crate::harness::{Server, bare, compare_prepared, plant_tree, toolgate};
use crate::support::{ALLOW, World};

pub fn journal() {
    let world = World::new();
    plant_tree(&world, 10_000, 100);
    world.sh("tar cf ../tree.tar tree; mv ../tree.tar .; rm -r tree");
    world.write(
        "../off/toolgate/config.toml",
        "[journal]\nenabled = false\n",
    );
    let mut without = toolgate(&world, "exec", Some(ALLOW));
    without.env("XDG_CONFIG_HOME", world.home.join("off"));
    let (mut on, mut off) = (Server::exec(&world, Some(ALLOW)), Server::start(without));
    let clear = "rm -rf tree ~/.local/state/toolgate/journal";
    for (rounds, work, prepare, line) in [
        (501, "A call that changes nothing", "", "cat a.txt"),
        (
            11,
            "Making 10,000 files",
            &*format!("{clear}; sync"),
            "tar xf tree.tar",
        ),
        (
            11,
            "`rm -r` on them",
            &*format!("{clear}; tar xf tree.tar; sync"),
            "rm -r tree",
        ),
    ] {
        let beside = ("the journal off", off.bash(line));
        compare_prepared(rounds, bare(&world, prepare), (work, on.bash(line)), beside);
    }
}
