//! Reaching a protected file by another name.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

#[test]
fn no_spelling_opens_a_secret() {
    let world = World::new();
    world.sh("mv .env .netrc; mkdir d; ln -s .netrc link; ln -s ../link d/chain; ln -s .. d/up; ln .netrc twin");
    let sandbox = world.sandbox();
    for path in [
        ".netrc",
        "./d/../.netrc",
        "d//up/.netrc",
        "link",
        "d/chain",
        "twin",
        "../work/.netrc",
    ] {
        assert!(is_refused(read(&sandbox, path)), "{path}");
    }
    assert_eq!(read(&sandbox, "d/up/d/../a.txt").unwrap(), "hello\n");
    assert!(
        sandbox
            .recorder()
            .report()
            .refused
            .iter()
            .any(|refusal| refusal.target.ends_with("/work/.netrc"))
    );
}

#[test]
fn no_spelling_reads_an_env_files_values() {
    let world = World::new();
    world.sh("echo KEY=$SECRET >.env; mkdir d; ln -s .env link; ln -s ../link d/chain; ln -s .. d/up; ln .env twin");
    let sandbox = world.sandbox();
    for path in [".env", "./d/../.env", "d//up/.env", "link", "d/chain"] {
        let text = read(&sandbox, path).unwrap();
        assert!(text.starts_with("KEY=") && !text.contains(SECRET), "{path}");
    }
    assert!(is_refused(read(&sandbox, "twin")));
}

#[test]
fn what_a_protected_symlink_leads_to_is_protected() {
    let world = World::new();
    world.sh("cp .env logins; ln -s logins .netrc; mv .env settings; ln -s settings .env; mkdir shared editor; ln -s shared .claude; ln -s editor .vscode; touch editor/tasks.json");
    let sandbox = world.sandbox();
    assert!(!read(&sandbox, "settings").unwrap().contains(SECRET));
    assert!(is_refused(read(&sandbox, "logins")));
    assert!(is_refused(rename(&sandbox, "settings", "b")));
    assert!(is_refused(write(&sandbox, "shared/settings.json", "")));
    assert!(is_refused(write(&sandbox, "editor/tasks.json", "")));
}

#[test]
fn a_swapped_symlink_never_leaks() {
    let world = World::new();
    world.sh("echo harmless >x; ln -s .env y");
    let (sandbox, done) = (world.sandbox(), AtomicBool::new(false));
    let seen: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            let dir = File::open(world.path("")).unwrap();
            while !done.load(Ordering::Relaxed) {
                nix::fcntl::renameat2(&dir, "x", &dir, "y", RenameFlags::RENAME_EXCHANGE).unwrap();
            }
        });
        let seen = (0..3000).filter_map(|_| read(&sandbox, "x").ok()).collect();
        done.store(true, Ordering::Relaxed);
        seen
    });
    assert!(!seen.is_empty() && seen.iter().all(|text: &String| !text.contains(SECRET)));
}

#[test]
fn a_secret_is_not_moved_linked_removed_or_truncated() {
    let world = World::new();
    let sandbox = world.sandbox();
    assert!(
        is_refused(rename(&sandbox, ".env", "b")) && is_refused(rename(&sandbox, "a.txt", ".env"))
    );
    assert!(is_refused(sandbox.rename(
        at("a.txt"),
        at(".env"),
        RenameFlags::RENAME_EXCHANGE
    )));
    assert!(
        is_refused(sandbox.link(at(".env"), false, at("b")))
            && is_refused(sandbox.remove(at(".env"), false))
    );
    assert!(is_refused(sandbox.open(
        at(".env"),
        OFlag::O_RDONLY | OFlag::O_TRUNC,
        Mode::empty()
    )));
    assert!(is_refused(sandbox.set_metadata(
        at(".env"),
        true,
        &Metadata::Mode(FILE_MODE)
    )));
    assert_eq!(world.sh("cat .env").trim(), SECRET);
}

#[test]
fn a_directory_moves_only_if_its_protections_move_with_it() {
    let world = World::new();
    world.sh("mkdir -p app/deep .vscode t/inner certs/a; cp .env app/deep; touch .vscode/tasks.json t/tasks.json certs/a/key");
    let sandbox = world.sandbox_denying_reads(&["./certs/*/key"], &[]);
    rename(&sandbox, "app", "service").unwrap();
    assert!(
        !read(&sandbox, "service/deep/.env")
            .unwrap()
            .contains(SECRET)
    );
    assert!(
        rename(
            &sandbox,
            "service",
            sandbox
                .0
                .planner
                .session
                .scratch
                .temp_dir()
                .unwrap()
                .join("s")
        )
        .is_err()
    );
    for (from, to) in [
        (".vscode", "old"),
        ("t", "service/.vscode"),
        ("certs", "c"),
        ("certs/a", "a"),
        ("t", ".toolgate"),
    ] {
        assert!(is_refused(rename(&sandbox, from, to)), "{from} to {to}");
    }
}

#[test]
fn a_symlink_cannot_stand_where_a_protected_path_leads() {
    let world = World::new();
    world.sh("mkdir -p t u; ln -s x t/b; ln -s x link");
    let sandbox = world.sandbox_denying_reads(&["./a/b/c"], &[]);
    for name in [".vscode", "a", "u/.git", ".claude"] {
        assert!(
            is_refused(sandbox.symlink(Path::new("t"), at(name))),
            "{name}"
        );
        assert!(is_refused(rename(&sandbox, "link", name)), "{name}");
        assert!(
            is_refused(sandbox.link(at("link"), false, at(name))),
            "{name}"
        );
    }
    assert!(is_refused(rename(&sandbox, "t", "a")));
    sandbox.symlink(Path::new("/anywhere"), at("b")).unwrap();
}

#[test]
fn exceptions_to_a_denial_can_be_listed_and_read() {
    let world = World::new();
    world.sh("mkdir certs; touch certs/a.pub certs/a.key");
    let sandbox = world.sandbox_denying_reads(&["./certs/**"], &["./certs/*.pub"]);
    sandbox
        .open(at("certs"), OFlag::O_RDONLY, Mode::empty())
        .unwrap();
    assert!(read(&sandbox, "certs/a.pub").is_ok() && is_refused(read(&sandbox, "certs/a.key")));
}

#[test]
fn what_would_fail_anyway_is_no_refusal() {
    let world = World::new();
    let sandbox = world.sandbox();
    assert!(fails_with(read(&sandbox, ".env.local"), Errno::ENOENT));
    assert!(fails_with(
        read(&sandbox, "../../outside/none"),
        Errno::ENOENT
    ));
    assert!(fails_with(read(&sandbox, "none/../a.txt"), Errno::ENOENT));
    assert!(fails_with(read(&sandbox, "a.txt/"), Errno::ENOTDIR));
    assert!(fails_with(make_dir(&sandbox, &world.root), Errno::EEXIST));
    assert!(fails_with(
        sandbox.remove(at("../../outside/none"), false),
        Errno::ENOENT
    ));
    assert!(fails_with(
        sandbox.link(at("/etc/passwd"), false, at("p")),
        Errno::EXDEV
    ));
    assert_eq!(sandbox.recorder().report(), crate::Report::default());
}

#[test]
fn set_id_modes_are_refused() {
    let world = World::new();
    for flags in [OFlag::O_CREAT, OFlag::O_TMPFILE] {
        let path = if flags == OFlag::O_CREAT { "new" } else { "." };
        assert!(is_refused(world.sandbox().open(
            at(path),
            flags | OFlag::O_WRONLY,
            Mode::S_ISUID | FILE_MODE
        )));
    }
}

#[test]
fn a_fifo_is_handed_back_unopened() {
    let world = World::new();
    world.sh("mkfifo pipe");
    assert!(matches!(
        world
            .sandbox()
            .open_now(at("pipe"), OFlag::O_WRONLY, Mode::empty()),
        Ok(Opened::Fifo(_))
    ));
}

#[test]
fn proc_self_is_the_callers_and_never_the_engines() {
    let world = World::new();
    let sandbox = world.sandbox();
    let mut cat = std::process::Command::new("cat");
    let mut child = cat
        .stdin(std::process::Stdio::piped())
        .current_dir(world.path(""))
        .spawn()
        .unwrap();
    let caller = Process(Pid::from_raw(child.id().cast_signed()));
    let read_as = |path: &str| {
        sandbox
            .open(
                At {
                    caller: Some(&caller),
                    ..at(path)
                },
                OFlag::O_RDONLY,
                Mode::empty(),
            )
            .map(content)
    };

    assert!(
        read_as("/proc/self/stat")
            .unwrap()
            .starts_with(&format!("{} ", caller.0))
    );
    assert_eq!(read_as("/proc/thread-self/cwd/a.txt").unwrap(), "hello\n");
    assert!(!read_as("/proc/self/cwd/.env").unwrap().contains(SECRET));
    for entry in ["environ", "cmdline", "root/etc/passwd", "fd/0", "mem"] {
        assert!(
            read_as(&format!("/proc/{}/{entry}", std::process::id())).is_err(),
            "{entry}"
        );
    }
    world.sh("ln -s /proc/self/environ mine");
    assert!(is_refused(read(&sandbox, "/proc/self/environ")) && is_refused(read(&sandbox, "mine")));
    drop(child.stdin.take());
    child.wait().unwrap();
}

#[test]
fn a_descriptor_reopens_only_for_what_it_was_opened_for() {
    let world = World::new();
    let sandbox = world.sandbox();
    let caller = Process(Pid::this());
    let reopen = |fd: &dyn AsFd, flags| {
        let path = format!("/dev/fd/{}", fd.as_fd().as_raw_fd());
        sandbox.open(
            At {
                caller: Some(&caller),
                ..at(&path)
            },
            flags | OFlag::O_NONBLOCK,
            Mode::empty(),
        )
    };
    let ((reader, _writer), (own, _own_writer)) =
        (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    sandbox.note_streams(&[reader.try_clone().unwrap().into()]);
    reopen(&own, OFlag::O_RDWR).unwrap();
    assert!(reopen(&reader, OFlag::O_RDONLY).is_ok() && reopen(&reader, OFlag::O_WRONLY).is_err());

    let secret = sys::pin(&world.path(".env")).unwrap();
    assert!(!content(reopen(&secret, OFlag::O_RDONLY).unwrap()).contains(SECRET));
    world.sh("rm .env; touch '.env (deleted)'");
    assert!(is_refused(reopen(&secret, OFlag::O_RDONLY)));

    let unnamed = sandbox
        .open(at("."), OFlag::O_TMPFILE | OFlag::O_RDWR, FILE_MODE)
        .unwrap();
    let path = sys::fd_path(&unnamed);
    let link_to = |name| {
        sandbox.link(
            At {
                caller: Some(&caller),
                ..at(&path)
            },
            true,
            at(name),
        )
    };
    assert!(link_to("named").is_ok() && is_refused(link_to(".envrc")));
    assert!(is_refused(sandbox.open(
        at("../../outside"),
        OFlag::O_TMPFILE | OFlag::O_RDWR,
        FILE_MODE
    )));
}

#[test]
fn a_temporary_file_that_came_and_went_is_no_change() {
    let world = World::new();
    let sandbox = world.sandbox();
    let exclusive = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
    sandbox.open(at("draft"), exclusive, FILE_MODE).unwrap();
    rename(&sandbox, "draft", "b.txt").unwrap();
    sandbox.remove(at("a.txt"), false).unwrap();
    sandbox.open(at("a.txt"), exclusive, FILE_MODE).unwrap();
    sandbox.remove(at("a.txt"), false).unwrap();
    assert_eq!(
        sandbox.journal().finish(&[]).paths,
        [world.path("a.txt"), world.path("b.txt")]
    );
}
