//! `toolgate doctor`.

use crate::support::World;

#[test]
fn every_protection_is_tried_and_holds_on_both_tiers() {
    let world = World::new();
    for args in [&["doctor"][..], &["doctor", "--tier", "seccomp"]] {
        let done = world.cli(args);
        let marks = |mark| done.out.matches(mark).count();
        assert_eq!(
            (marks("  ✓"), marks("  ?"), marks("  ✗")),
            (17, 0, 0),
            "{done:?}"
        );
        assert!(
            done.out.contains("Landlock") && done.status == Some(0),
            "{done:?}"
        );
    }
}
