//! The protections that `toolgate doctor` tries, and those of the binary itself.

use std::fs::File;
use std::io::Read;

use crate::support::{TOOLGATE, World};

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

#[test]
fn the_binary_is_position_independent() {
    const ET_DYN: u8 = 3;
    let mut header = [0; 17];
    File::open(TOOLGATE)
        .unwrap()
        .read_exact(&mut header)
        .unwrap();
    assert_eq!(header[16], ET_DYN);
}

#[test]
fn its_relocations_are_read_only_once_it_has_started() {
    let headers = World::new().sh(&format!("readelf -ldW '{TOOLGATE}'"));
    assert!(
        headers.contains("GNU_RELRO") && headers.contains("BIND_NOW"),
        "{headers}"
    );
}
