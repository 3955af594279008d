//! The corners of preview 1 that no language's library reaches, by making the calls themselves.

use std::fmt::Write;

use super::*;

// WASI's error numbers.
const BADF: u8 = 8;
const INVAL: u8 = 28;
const ISDIR: u8 = 31;
const NAMETOOLONG: u8 = 37;
const NOTDIR: u8 = 54;
const NOTSOCK: u8 = 57;
const NOTSUP: u8 = 58;
const PERM: u8 = 63;
const SPIPE: u8 = 70;

// The workspace is descriptor 3, so what is opened first is 4.
const OPEN_FILE: &str = "path_open 3 0 'a.txt' 0 66L 0L 0 OUT";
const OPEN_DIR: &str = "path_open 3 0 '.git' 2 2L 0L 0 OUT";

/// Makes the calls, of which all but the last must succeed. Returns the last one's error number,
/// and the words at `OUT`. An argument is `OUT`, a number, a 64-bit one that ends in `L`, or quoted
/// text, which stands for its address and its length.
async fn make(world: &World, calls: &[&str]) -> (u8, Vec<u64>) {
    const OUT: usize = 64;
    let (mut imports, mut body, mut texts) = (String::new(), String::new(), String::new());
    for (number, call) in calls.iter().enumerate() {
        let (name, arguments) = call.split_once(' ').unwrap();
        let mut values = Vec::new();
        for argument in arguments.replace("OUT", &OUT.to_string()).split(' ') {
            if let Some(text) = argument.strip_prefix('\'') {
                let (text, at) = (text.trim_end_matches('\''), 1024 + texts.len());
                values.extend([at, text.len()].map(|value| ("i32", value.to_string())));
                texts += text;
            } else {
                let kind = if argument.ends_with('L') {
                    "i64"
                } else {
                    "i32"
                };
                values.push((kind, argument.replace('L', "")));
            }
        }
        let kinds: Vec<_> = values.iter().map(|(kind, _)| *kind).collect();
        let function = format!("(func $f{number} (param {}) (result i32))", kinds.join(" "));
        write!(
            imports,
            r#"(import "wasi_snapshot_preview1" "{name}" {function})"#
        )
        .unwrap();
        write!(body, " i32.const {number}").unwrap();
        for (kind, value) in values {
            write!(body, " {kind}.const {value}").unwrap();
        }
        write!(body, " call $f{number} i32.store8").unwrap();
    }
    let module = module(&format!(
        r#"{imports}
           (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
           (data (i32.const 512) "\00\00\00\00\80") (data (i32.const 1024) "{texts}")
           (func (export "_start") {body}
             (drop (call $write (i32.const 1) (i32.const 512) (i32.const 1) (i32.const 520))))"#
    ));
    let sandbox = world.scratch.sandboxes.sandbox(world.grant.clone().into());
    let program = Program::compile(&module).unwrap();
    let run = program.run(Vec::new(), Bytes::new(), Network::new(sandbox, None));
    let memory = run.await.stdout;
    let (last, earlier) = memory[..calls.len()].split_last().unwrap();
    assert!(
        earlier.iter().all(|error| *error == 0),
        "{calls:?}: {earlier:?}"
    );
    let words = memory[OUT..].as_chunks().0.iter().copied();
    (*last, words.map(u64::from_le_bytes).collect())
}

async fn expect(cases: &[(&[&str], u8)]) {
    let world = World::new(&PREVIEW1, Base::Workspace);
    for (calls, error) in cases {
        assert_eq!(make(&world, calls).await.0, *error, "{calls:?}");
    }
}

#[tokio::test]
async fn a_directory_has_no_position_and_no_size() {
    expect(&[
        (&["fd_seek 3 0L 1 OUT"], ISDIR),
        (&[OPEN_DIR, "fd_seek 4 0L 0 OUT"], ISDIR),
        (&[OPEN_DIR, "fd_tell 4 OUT"], ISDIR),
        (&[OPEN_DIR, "fd_allocate 4 0L 1L"], ISDIR),
        (&[OPEN_DIR, "fd_filestat_set_size 4 0L"], ISDIR),
        (&[OPEN_DIR, "fd_sync 4"], 0),
        (&[OPEN_FILE, "fd_seek 4 0L 2 OUT"], 0),
    ])
    .await;
}

#[tokio::test]
async fn a_directory_claims_no_right_to_seek_or_truncate() {
    let world = World::new(&PREVIEW1, Base::Workspace);
    let (seek, set_size) = (1 << 2, 1 << 22);
    for (open, claimed) in [(OPEN_DIR, 0), (OPEN_FILE, seek | set_size)] {
        let (_, stat) = make(&world, &[open, "fd_fdstat_get 4 OUT"]).await;
        assert_eq!(stat[1] & (seek | set_size), claimed);
        assert_eq!(stat[2] & (seek | set_size), seek | set_size);
    }
}

#[tokio::test]
async fn a_descriptor_reports_the_flags_that_it_was_opened_with() {
    let world = World::new(&PREVIEW1, Base::Workspace);
    // On Linux, syncing everything covers syncing data and syncing for reads.
    for (asked, reported) in [(0, 0), (1, 1), (2, 2), (8, 26), (17, 27)] {
        let open = format!("path_open 3 0 'a.txt' 0 64L 0L {asked} OUT");
        let (_, stat) = make(&world, &[&open, "fd_fdstat_get 4 OUT"]).await;
        assert_eq!(stat[0] >> 16, reported, "{asked}");
    }
}

#[tokio::test]
async fn a_time_cannot_be_both_given_and_now() {
    expect(&[
        (&[OPEN_FILE, "fd_filestat_set_times 4 1L 1L 3"], INVAL),
        (&["path_filestat_set_times 3 0 'a.txt' 1L 1L 12"], INVAL),
        (&["path_filestat_set_times 3 0 'a.txt' 1L 1L 9"], 0),
    ])
    .await;
}

#[tokio::test]
async fn a_call_on_the_wrong_kind_of_descriptor_says_which() {
    expect(&[
        (&["sock_shutdown 1 1"], NOTSOCK),
        (&["sock_shutdown 9 1"], BADF),
        (&["sock_accept 3 0 OUT"], NOTSOCK),
        (&["fd_advise 9 0L 0L 0"], BADF),
        (&["fd_fdstat_set_rights 9 0L 0L"], BADF),
        (&["fd_fdstat_set_rights 3 0L 0L"], NOTSUP),
        (&["fd_read 1 512 1 OUT"], BADF),
        (&["fd_write 0 512 1 OUT"], BADF),
        (&["fd_seek 0 0L 1 OUT"], SPIPE),
        (&["path_create_directory 1 'd'"], BADF),
        (&[OPEN_FILE, "path_create_directory 4 'd'"], NOTDIR),
        (&["fd_prestat_dir_name 3 OUT 0"], NAMETOOLONG),
    ])
    .await;
}

#[tokio::test]
async fn a_path_from_an_open_directory_stays_beneath_it() {
    expect(&[
        (&[OPEN_DIR, "path_open 4 0 '../a.txt' 0 2L 0L 0 OUT"], PERM),
        (&[OPEN_DIR, "path_filestat_get 4 0 '/etc' OUT"], PERM),
        (&[OPEN_DIR, "path_unlink_file 4 'hooks/../../a.txt'"], PERM),
        (
            &[
                OPEN_DIR,
                "path_open 4 0 'hooks/..//hooks/./sample' 0 2L 0L 0 OUT",
            ],
            0,
        ),
    ])
    .await;
}
