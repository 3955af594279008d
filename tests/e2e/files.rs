//! `Read`, `Write` and `Edit`.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use serde_json::{Value, json};

use crate::support::{ALLOW, Gate, Reply, SECRET, TOOLGATE, World, tool_use};

fn read(gate: &mut Gate, path: &str) -> Reply {
    gate.call("Read", json!({"file_path": path}))
}

fn write(gate: &mut Gate, path: &str, content: &str) -> Reply {
    gate.call("Write", json!({"file_path": path, "content": content}))
}

fn edit(gate: &mut Gate, path: &str, old: &str, new: &str) -> Reply {
    gate.call("Edit", edit_input(path, old, new))
}

fn edit_input(path: &str, old: &str, new: &str) -> Value {
    json!({"file_path": path, "old_string": old, "new_string": new})
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    marked.encode_utf16().flat_map(order).collect()
}

/// One text, as editors save it.
fn saved_forms(text: &str) -> [Vec<u8>; 5] {
    let crlf = text.replace('\n', "\r\n");
    [
        text.into(),
        crlf.clone().into(),
        format!("\u{feff}{text}").into(),
        utf16(&crlf, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
    ]
}

#[test]
fn a_file_reads_and_changes_alike_however_it_was_saved() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    let [saved, edited, written] =
        ["naïve\n\tone\ntwo", "naïve\n\t1\n😀\n2", "new\nñ\n"].map(saved_forms);
    for ((saved, edited), written) in saved.into_iter().zip(edited).zip(written) {
        let path = world.write("f", saved);
        assert_eq!(read(&mut gate, "f").text, "1\tnaïve\n2\t\tone\n3\ttwo");
        edit(&mut gate, "f", "one\ntwo", "1\n😀\n2");
        assert_eq!(fs::read(&path).unwrap(), edited);
        write(&mut gate, "f", "new\nñ\n");
        assert_eq!(fs::read(&path).unwrap(), written);
    }
}

#[test]
fn a_long_file_is_read_in_parts_that_join_up() {
    let world = World::new();
    world.sh("seq 60000 >long");
    let mut gate = world.gate(ALLOW);
    let whole = read(&mut gate, "long");
    assert!(
        whole.is_error && whole.text.contains("`offset`"),
        "{whole:?}"
    );

    let mut next = 1;
    while next <= 60000 {
        let part = gate.call("Read", json!({"file_path": "long", "offset": next}));
        for line in part.text.lines().take_while(|line| !line.is_empty()) {
            assert_eq!(line, format!("{next}\t{next}"));
            next += 1;
        }
        assert_eq!(
            part.text.ends_with(&format!("`offset` {next}.")),
            next <= 60000
        );
    }
    let past = gate.call("Read", json!({"file_path": "long", "offset": next}));
    assert!(
        past.is_error && past.text.contains("60000 lines"),
        "{past:?}"
    );
}

#[test]
fn what_is_not_text_gets_a_short_answer() {
    let world = World::new();
    world.sh("mkfifo fifo; : >empty; mkdir dir; ln -s loop loop; printf 'a\\0b' >binary; echo %PDF-1.7 >doc");
    let _socket = std::os::unix::net::UnixListener::bind(world.work.join("socket")).unwrap();
    let mut gate = world.gate(ALLOW);
    for (path, is_error, told) in [
        ("empty", false, "is empty"),
        ("fifo", true, "not a regular file"),
        ("socket", true, "not a regular file"),
        ("/dev/zero", true, "not a regular file"),
        ("dir", true, "directory"),
        ("loop", true, "symbolic links"),
        ("binary", true, "binary"),
        ("doc", true, "pdftotext"),
        ("A.text", true, "Did you mean a.txt?"),
    ] {
        let reply = read(&mut gate, path);
        assert!(
            reply.is_error == is_error && reply.text.contains(told),
            "{path}: {reply:?}"
        );
    }
    for path in ["fifo", "socket", "dir", "/dev/null", "a.txt/inside", "new/"] {
        assert!(write(&mut gate, path, "x").is_error, "{path}");
    }
}

#[test]
fn an_image_is_known_by_its_content() {
    let world = World::new();
    world.write(
        "picture.jpg",
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01",
    );
    let source = json!({"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgoAAAANSUhEUgAAAAEAAAAB"});
    assert_eq!(
        read(&mut world.gate(ALLOW), "picture.jpg").content,
        json!([{"type": "image", "source": source}])
    );
}

#[test]
fn a_gigabyte_file_is_never_held_in_memory() {
    let world = World::new();
    let path = world.write("huge", "text\n".repeat(20_000));
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(b"\nlast\n", 1 << 30).unwrap();
    let mut gate = world.gate(ALLOW);
    let end = gate.call("Read", json!({"file_path": "huge", "offset": 20_002}));
    assert_eq!(end.text, "20002\tlast");
    assert!(edit(&mut gate, "huge", "last", "x").text.contains("64 MiB"));
    assert!(!write(&mut gate, "huge", "small").is_error);

    let status = world.read(format!("/proc/{}/status", gate.process.id()));
    let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace();
    let kib: u64 = peak.take(1).collect::<String>().parse().unwrap();
    assert!(kib < 150_000, "{kib} KiB");
}

#[test]
fn secrets_are_refused_under_every_name() {
    let world = World::new();
    world.sh("cp .env .netrc; ln -s .netrc soft; ln .netrc hard; ln .env twin; mkdir sub");
    world.sh(&format!(
        "git remote add origin https://me:{SECRET}@example.com/r"
    ));
    let mut gate = world.gate(ALLOW);
    for path in [
        ".netrc",
        "sub/..//.netrc",
        "twin",
        "soft",
        "hard",
        "~/.ssh/id_ed25519",
        "/proc/self/environ",
    ] {
        let replies = [
            read(&mut gate, path),
            edit(&mut gate, path, "KEY", "X"),
            write(&mut gate, path, "x"),
        ];
        for reply in replies {
            assert!(
                reply.is_error && !reply.text.contains(SECRET),
                "{path}: {reply:?}"
            );
        }
    }
    for path in [".env", ".netrc"] {
        assert_eq!(world.read(path), format!("KEY={SECRET}\n"));
    }
    let config = read(&mut gate, ".git/config").text;
    assert!(
        config.contains("example.com") && !config.contains(SECRET),
        "{config}"
    );
}

#[test]
fn writing_stays_inside_the_sandbox() {
    let world = World::new();
    world.sh("ln -s ../../outside out; ln -s ../../outside/new dangling");
    let mut gate = world.gate("default allow\ndeny write \"./gen\"");
    for path in ["out/new", "dangling", "gen/deep/f"] {
        assert!(write(&mut gate, path, "x").denied(), "{path}");
    }
    for path in [".git/hooks/post-merge", ".toolgate/policy"] {
        let reply = write(&mut gate, path, "x");
        assert!(
            reply.is_error && reply.held(path) && !world.has(path),
            "{reply:?}"
        );
    }
    assert!(!world.has("out/new") && !world.has("gen") && !world.has(".toolgate"));

    let made = write(&mut gate, "new/deep/f", "x");
    let paths = ["new", "new/deep", "new/deep/f"].map(|path| world.work.join(path));
    assert_eq!(made.meta["changed"], json!(paths));
}

#[test]
fn an_approved_file_outside_the_workspace_is_the_only_one_touched() {
    let world = World::new();
    let mut gate = world.gate_answering(Some(ALLOW), true);
    let edited = edit(&mut gate, "../../outside/file", "keep", "kept");
    assert_eq!(edited.meta["changed"], json!([world.outside.join("file")]));
    assert_eq!(gate.asked[0]["kind"], "grant");
    assert!(!write(&mut gate, "../../outside/a/b", "made").is_error);
    assert_eq!(
        world.sh("cd ../../outside; ls -A; cat file a/b"),
        "a\nfile\nkept\nmade"
    );
}

#[test]
fn mode_owner_and_links_survive() {
    let world = World::new();
    world.sh(
        "echo a >plain; echo a >linked; ln linked hard; ln -s plain soft; chmod 751 plain linked",
    );
    world.sh("[ $(id -u) != 0 ] || chown 12345:23456 plain linked");
    let look = || world.sh("ls -A; stat -c '%n %a %u %g %h %F' plain linked soft");
    let inode = || world.work.join("plain").metadata().unwrap().ino();
    let (before, old_inode) = (look(), inode());

    let mut gate = world.gate(ALLOW);
    edit(&mut gate, "soft", "a", "b");
    assert_ne!(inode(), old_inode, "it is replaced in one step");
    edit(&mut gate, "linked", "a", "longer");
    assert_eq!(world.sh("cat plain hard"), "b\nlonger\n");
    write(&mut gate, "linked", "c");
    assert_eq!((world.read("hard"), look()), ("c".to_owned(), before));
}

#[test]
fn a_file_made_in_tmp_stays_the_sessions_own() {
    let world = World::new();
    let path = tempfile::NamedTempFile::new_in("/tmp")
        .unwrap()
        .into_temp_path();
    let name = path.to_str().unwrap();
    let mut gate = world.gate(ALLOW);
    assert!(write(&mut gate, name, "theirs").denied());
    fs::remove_file(name).unwrap();
    write(&mut gate, name, "one");
    edit(&mut gate, name, "one", "two");
    assert_eq!(gate.bash(&format!("cat {name}")).text, "two");
}

#[test]
fn a_write_that_dies_halfway_leaves_the_old_file() {
    for name in ["a.txt", "linked", "new"] {
        let world = World::new();
        world.sh("echo hello >linked; ln linked hard");
        // The kernel ends a process that passes its limit on file size.
        let mut limited = world.command("bash");
        limited.args([
            "-c",
            "ulimit -c 0 -f 512; exec \"$@\"",
            "-",
            TOOLGATE,
            "exec",
        ]);
        let mut gate = Gate::start(limited.args(world.flags(Some(ALLOW))), None);
        assert!(!write(&mut gate, "small", "x").is_error);
        let before = world.sh("ls -A; cat a.txt linked");
        let input = json!({"file_path": name, "content": "x".repeat(1 << 20)});
        gate.send(tool_use("big", "Write", input));
        gate.close();
        assert_eq!(world.sh("ls -A; cat a.txt linked"), before);
    }
}

#[test]
fn a_failed_write_takes_its_folders_away_again() {
    let world = World::new();
    let path = format!("new/deep/{}", "x".repeat(300));
    assert!(write(&mut world.gate(ALLOW), &path, "x").is_error);
    assert!(!world.has("new"));
}

#[test]
fn a_file_that_changed_since_it_was_read_is_refused() {
    let world = World::new();
    let mut gate = world.gate(ALLOW);
    read(&mut gate, "a.txt");
    world.sh("touch a.txt");
    assert!(!edit(&mut gate, "a.txt", "hello", "one").is_error);
    assert!(!edit(&mut gate, "a.txt", "one", "two").is_error);

    world.sh("cp -p a.txt old; echo twO >a.txt; touch -r old a.txt");
    for reply in [
        edit(&mut gate, "a.txt", "tw", "x"),
        write(&mut gate, "./a.txt", "x"),
    ] {
        assert!(
            reply.is_error && reply.text.contains("Read it again"),
            "{reply:?}"
        );
    }
    assert_eq!(read(&mut gate, "a.txt").text, "1\ttwO");
    assert!(!write(&mut gate, "a.txt", "mine").is_error);
}

#[test]
fn a_bad_edit_says_how_to_mend_it_and_changes_nothing() {
    let world = World::new();
    let content = b"x\n\tif y:\nx # \xfc\n";
    let path = world.write("f", content);
    let mut gate = world.gate(ALLOW);
    for (old, new, told) in [
        ("x", "z", "2 times in f, at lines 1, 3"),
        ("x", "x", "the same"),
        ("", "z", "is empty"),
        ("    if y:", "z", "Line 2"),
        ("2\t\tif y:", "z", "line numbers"),
        ("# \u{fffd}", "z", "not UTF-8"),
        ("if y", "é", "garbled"),
    ] {
        let reply = edit(&mut gate, "f", old, new);
        assert!(reply.is_error && reply.text.contains(told), "{reply:?}");
    }
    assert!(write(&mut gate, "f", "x # \u{fffd}\n").is_error);
    assert_eq!(fs::read(&path).unwrap(), content);

    let mut all = edit_input("f", "x", "$0\\1");
    all["replace_all"] = true.into();
    gate.call("Edit", all);
    assert_eq!(fs::read(&path).unwrap(), b"$0\\1\n\tif y:\n$0\\1 # \xfc\n");
}

#[test]
fn an_approval_covers_the_diff_that_it_showed() {
    let world = World::new();
    let mut gate = world.gate_answering(None, true);
    edit(&mut gate, "a.txt", "hello", "bye");
    assert_eq!(
        gate.asked[0]["preview"],
        "--- a.txt\n+++ a.txt\n@@ -1 +1 @@\n-hello\n+bye\n"
    );

    gate.send(tool_use(
        "w",
        "Write",
        json!({"file_path": "new", "content": "mine\n"}),
    ));
    let preview = gate.receive()["preview"].take();
    assert_eq!(preview, "--- /dev/null\n+++ new\n@@ -0,0 +1 @@\n+mine\n");
    world.write("new", "theirs");
    gate.send(json!({"type": "approval", "id": "w", "allow": true}));
    assert!(gate.reply().1.is_error);
    assert_eq!(world.read("new"), "theirs");
}

#[test]
fn a_change_that_must_fail_is_not_asked_about_unless_that_would_tell_of_the_file() {
    let world = World::new();
    let mut gate = world.gate_answering(None, false);
    assert!(
        edit(&mut gate, "a.txt", "absent", "x")
            .text
            .contains("not found")
    );
    gate.call("Read", json!({"file_path": "a.txt"}));
    world.write("a.txt", "theirs");
    assert!(
        write(&mut gate, "a.txt", "mine")
            .text
            .contains("since it was read")
    );
    assert_eq!(gate.asked.len(), 0);

    let outside = world.write(world.outside.join("notes"), "private");
    for (policy, path) in [
        (None, outside.to_str().unwrap()),
        (Some("default ask"), "a.txt"),
    ] {
        let mut gate = world.gate_answering(policy, false);
        let reply = edit(&mut gate, path, "absent", "x");
        assert!(!reply.text.contains("not found"), "{reply:?}");
        assert!(
            gate.asked[0]["preview"]
                .as_str()
                .unwrap()
                .contains("would fail")
        );
    }
}

#[test]
fn a_symlink_put_in_after_the_judgement_is_not_followed() {
    let world = World::new();
    world.sh("mkdir asked other; echo same | tee asked/f >other/f");
    let mut gate = world.gate_answering(None, true);
    gate.send(tool_use(
        "e",
        "Edit",
        edit_input("asked/f", "same", "changed"),
    ));
    assert_eq!(gate.receive()["type"], "approval_request");
    world.sh("rm -r asked; ln -s other asked");
    gate.send(json!({"type": "approval", "id": "e", "allow": true}));
    assert!(gate.reply().1.is_error);
    assert_eq!(world.read("other/f"), "same\n");
}
