//! Appending: torn lines, many writers, rotation, and files that are not logs.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

fn refusal(scratch: &Scratch) -> String {
    Log::open(&scratch.path, &scratch.settings)
        .and_then(|log| log.append(&origin(), &decision("x"), Durability::Synced))
        .unwrap_err()
        .to_string()
}

fn mode(path: &std::path::Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_record_reads_back_as_it_was_written() {
    let scratch = Scratch::new();
    scratch
        .open()
        .append(&origin(), &decision("ls"), Durability::Synced)
        .unwrap();
    let mut reader = Reader::open(&scratch.path).unwrap();
    let record = reader.next_entry().unwrap().unwrap().record().unwrap();
    assert_eq!((record.seq, record.pid), (1, std::process::id()));
    assert_eq!(
        (record.origin, record.event),
        (origin(), Some(decision("ls")))
    );
    assert!(!record.user.is_empty());
}

#[test]
fn the_log_and_its_new_folder_are_private() {
    let scratch = Scratch::with(&["a"]);
    assert_eq!(
        (mode(&scratch.path), mode(scratch.path.parent().unwrap())),
        (0o600, 0o700)
    );
    fs::set_permissions(&scratch.path, fs::Permissions::from_mode(0o666)).unwrap();
    scratch.record(&["b"]);
    assert_eq!(mode(&scratch.path), 0o600);
}

#[test]
fn a_directory_whose_name_is_not_utf8_is_recorded() {
    let scratch = Scratch::new();
    let workspace = std::ffi::OsStr::from_bytes(b"/caf\xe9").into();
    let origin = Origin {
        workspace,
        ..origin()
    };
    scratch
        .open()
        .append(&origin, &decision("ls"), Durability::Written)
        .unwrap();
    assert!(scratch.text().contains("/caf\u{fffd}"));
}

#[test]
fn the_chain_goes_on_after_a_write_cut_at_any_byte() {
    let scratch = Scratch::with(&["first", "é \u{1b} \"second\""]);
    let whole = scratch.text().into_bytes();
    for cut in 0..whole.len() {
        fs::write(&scratch.path, &whole[..cut]).unwrap();
        let has_record = whole[..=cut].contains(&b'\n');
        assert_eq!(scratch.verify().is_ok(), has_record, "cut at {cut}");
        scratch.record(&["next"]);
        let is_torn = cut > 0 && whole[cut] != b'\n' && whole[cut - 1] != b'\n';
        assert_eq!(
            scratch.verify().unwrap().marks,
            u64::from(is_torn),
            "cut at {cut}"
        );
        assert!(fs::read(&scratch.path).unwrap().starts_with(&whole[..cut]));
    }
}

#[test]
fn the_chain_goes_on_when_the_mending_is_cut_too() {
    let scratch = Scratch::with(&["first"]);
    scratch.add_bytes(b"{\"v\":1,\"se");
    let torn = scratch.text().len();
    scratch.record(&["second"]);
    let whole = scratch.text().into_bytes();
    for cut in torn..whole.len() {
        fs::write(&scratch.path, &whole[..cut]).unwrap();
        scratch.record(&["next"]);
        assert!(scratch.verify().is_ok(), "cut at {cut}");
    }
}

#[test]
fn zeros_from_a_power_cut_and_a_long_torn_line_are_marked() {
    let long = format!("{{\"v\":1,\"seq\":2,\"input\":\"{}", "x".repeat(100_000));
    for torn in [&[0; 5000][..], b"{\"v\":1\0\0\0", long.as_bytes()] {
        let scratch = Scratch::with(&[&"y".repeat(50_000)]);
        scratch.add_bytes(torn);
        scratch.record(&["next"]);
        assert_eq!(scratch.verify().unwrap().marks, 1);
    }
}

#[test]
fn an_input_shaped_like_the_end_of_a_record_cannot_pose_as_one() {
    let scratch = Scratch::with(&["first"]);
    let zeros = "0".repeat(64);
    let torn = format!(r#"{{"v":1,"seq":2,"input":{{"a":1,"prev":"{zeros}","hash":"{zeros}"}}"#);
    scratch.add_bytes(torn.as_bytes());
    scratch.record(&["next"]);
    assert_eq!(scratch.verify().unwrap().marks, 1);
}

#[test]
fn a_later_writer_does_not_hide_an_edit_of_the_last_record() {
    for (from, to) in [("rm", "ls"), ("\"hash\"", "\"hush\"")] {
        let scratch = Scratch::with(&["first", "rm"]);
        scratch.edit(|lines| lines[1] = lines[1].replace(from, to));
        scratch.record(&["next"]);
        assert_eq!(scratch.verify().unwrap_err().0, 2);
    }
}

#[test]
fn many_writers_make_one_chain_across_rotations() {
    let mut scratch = Scratch::new();
    scratch.settings.rotate_bytes = Some(20_000);
    let shared = scratch.open();
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| (0..10).for_each(|_| scratch.record(&["own"; 10])));
            threads.spawn(|| {
                for _ in 0..100 {
                    shared
                        .append(&origin(), &decision("shared"), Durability::Written)
                        .unwrap();
                }
            });
        }
    });
    assert!(files::rotated(&scratch.path).unwrap().len() > 10);
    assert_eq!(scratch.verify().unwrap().records, 800);
}

#[test]
fn a_kill_between_two_files_loses_nothing() {
    let scratch = Scratch::with(&["a", "b"]);
    fs::rename(&scratch.path, files::rotated_name(&scratch.path, 2)).unwrap();
    assert_eq!(scratch.verify().unwrap().head, head(&scratch.path).unwrap());
    scratch.record(&["c"]);
    assert_eq!(scratch.verify().unwrap().records, 3);
}

#[test]
fn a_log_that_is_removed_is_begun_again() {
    let scratch = Scratch::new();
    let log = scratch.open();
    log.append(&origin(), &decision("a"), Durability::Written)
        .unwrap();
    fs::remove_dir_all(scratch.path.parent().unwrap()).unwrap();
    log.append(&origin(), &decision("b"), Durability::Written)
        .unwrap();
    assert_eq!(commands(&mut Reader::open(&scratch.path).unwrap()), ["b"]);
}

#[test]
fn a_file_that_is_not_a_log_is_left_alone() {
    for content in ["notes\n", "notes", "{\"a\":1}", "{\n  \"a\": 1\n}\n"] {
        let scratch = Scratch::with(&[]);
        fs::write(&scratch.path, content).unwrap();
        fs::set_permissions(&scratch.path, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(
            refusal(&scratch).contains("other than an audit log"),
            "{content}"
        );
        assert_eq!(
            (scratch.text().as_str(), mode(&scratch.path)),
            (content, 0o644)
        );
    }
}

#[test]
fn a_later_format_is_not_appended_to() {
    let scratch = Scratch::with(&["a"]);
    scratch.add_bytes(b"{\"v\":3,\"seq\":2}\n");
    assert!(refusal(&scratch).contains("format 3"));
    assert_eq!(scratch.verify(), Err((2, Damage::Version(3))));
}

#[test]
fn a_pipe_is_no_log() {
    let mut scratch = Scratch::new();
    scratch.path = scratch.folder.path().join("pipe");
    nix::unistd::mkfifo(&scratch.path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(refusal(&scratch).contains("not a regular file"));
}

#[test]
fn a_symlink_is_followed_only_to_a_file_that_exists() {
    let mut scratch = Scratch::new();
    let target = scratch.folder.path().join("target");
    scratch.path = scratch.folder.path().join("link");
    scratch.settings.rotate_bytes = Some(1);
    symlink(&target, &scratch.path).unwrap();
    assert!(refusal(&scratch).contains("symlink") && !target.exists());
    fs::write(&target, "").unwrap();
    scratch.record(&["a", "b", "c"]);
    assert!(scratch.path.is_symlink());
    assert_eq!(scratch.verify().unwrap().records, 3);
}

#[test]
fn a_missing_seal_key_refuses_the_log() {
    let mut scratch = Scratch::new();
    scratch.settings.seal_key = Some(scratch.folder.path().join("absent"));
    assert!(refusal(&scratch).contains("seal key"));
}
