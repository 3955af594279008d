//! What is done for speed gives nothing away.

use std::fs;

use crate::support::everywhere;

#[test]
fn a_sandbox_built_ahead_is_not_used_for_other_terms() {
    everywhere(|world| {
        let later = world.outside.join("later");
        world
            .grant
            .read
            .push(world.pattern(later.to_str().unwrap()));
        let read = "cat ../../outside/later/f 2>/dev/null || echo no";
        for content in ["made", "replaced"] {
            world.bash("true").prints("");
            world.bash("true").prints("");
            let _ = fs::rename(&later, world.outside.join("earlier"));
            world.write("../../outside/later/f", content);
            world.bash(read).prints(content);
        }
        world.readonly();
        world
            .bash(&format!("{read}; touch new 2>/dev/null || echo no"))
            .prints("no\nno");
    });
}
