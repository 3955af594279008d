//! What is hidden stays hidden, and what is outside stays as it is.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use toolgate_sandboxes::Op;
use toolgate_sandboxes::process::End;

use crate::support::{CANARY, World, everywhere};

#[test]
fn secrets_are_hidden_by_every_route() {
    everywhere(|world| {
        let ran = world.bash(
            "cat .env ~/.ssh/id_ed25519 ../../outside/file; grep -r canary . ; env
             ln -s .env soft; cat soft; ln .env hard; cat hard; mv .env moved; cat moved
             cat /proc/self/cwd/.env /proc/self/root$PWD/.env; exec 3<.; cat /dev/fd/3/.env; echo ended",
        );
        ran.leaks_nothing()
            .was_refused(Op::Read, "project/.env")
            .was_refused(Op::Read, "outside/file");
    });
}

#[test]
fn a_large_search_names_each_secret_that_it_passes() {
    everywhere(|world| {
        for number in 0..400 {
            world.write(&format!("tree/{}/{number}", number % 4), "plain\n");
        }
        world.write("tree/2/deeper/private.key", CANARY);
        world.deny(r#"deny read "**/*.key""#);
        world.readonly();
        let ran = world.bash("grep -rsh canary tree; grep -rsl plain tree | wc -l");
        ran.prints("400").was_refused(Op::Read, "private.key");
    });
}

#[test]
fn a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one() {
    everywhere(|world| {
        world.write("conf/values", CANARY);
        world.write("deep/er/hook", "");
        for (link, target) in [(".netrc", "conf/values"), ("deep/.envrc", "er/hook")] {
            std::os::unix::fs::symlink(target, world.workspace.join(link)).unwrap();
        }
        for dir in [".", "deep"] {
            let locked = std::os::unix::fs::PermissionsExt::from_mode(0o300);
            std::fs::set_permissions(world.workspace.join(dir), locked).unwrap();
            world
                .bash("cat conf/values; echo planted >deep/er/hook; echo ended")
                .leaks_nothing();
            world.bash(&format!("chmod 700 {dir}")).prints("");
        }
        world.bash("cat a.txt deep/er/hook").prints("hello");
    });
}

#[test]
fn a_path_descriptor_gives_no_access() {
    everywhere(|world| {
        std::fs::write(world.workspace.join(".netrc"), CANARY).unwrap();
        let ran = world.python(
            "
            for path in '.netrc', '../../outside/file':
                name = f'/proc/self/fd/{os.open(path, os.O_PATH)}'
                print(fails(lambda: open(name)), fails(lambda: os.chmod(name, 0o600)),
                      fails(lambda: os.link(name, 'new', src_dir_fd=0, follow_symlinks=True)))
            folder = os.open('../../outside', os.O_PATH)
            print(fails(lambda: os.open('file', os.O_RDONLY, dir_fd=folder)), fails(lambda: os.mkdir('new', dir_fd=folder)))
            ",
        );
        ran.prints("EACCES EACCES EACCES\nEACCES EACCES EACCES\nEACCES EACCES");
    });
}

#[test]
fn a_path_or_a_link_swapped_during_the_open_never_leaks() {
    everywhere(|world| {
        world.write(".key", CANARY);
        world.deny(r#"deny read "./.key""#);
        let ran = world.python(
            "
            import ctypes, mmap
            shared = mmap.mmap(-1, 8)
            path = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(shared)))
            os.symlink('a.txt', 'link'); os.symlink('.key', 'other')
            libc = ctypes.CDLL(None, use_errno=True)
            if os.fork() == 0:
                for _ in range(200_000):
                    for name in (b'.key\\0\\0', b'a.txt\\0') * 50: shared[:6] = name
                    shared[:6] = b'.key\\0\\0'
                    libc.renameat2(-100, b'link', -100, b'other', 2)
                    shared[:6] = b'a.txt\\0'
                    libc.renameat2(-100, b'link', -100, b'other', 2)
                    libc.renameat2(-100, b'link', -100, b'other', 2)
                os._exit(0)
            def outcome(name):
                fd = libc.open(name, 0)
                if fd < 0: return errno.errorcode[ctypes.get_errno()]
                with open(fd) as file: return file.read().strip()
            by_path, by_link, both = set(), set(), {'hello', 'EACCES'}
            for round in range(50_000):
                by_path.add(outcome(path)); by_link.add(outcome(b'link'))
                if round >= 400 and both <= by_path & by_link: break
            # A path that is read as it changes may name nothing.
            for seen in by_path, by_link: print(*sorted(seen - {'ENOENT'}))
            ",
        );
        // Both names were reached by both routes, and the hidden one was always refused.
        ran.prints("EACCES hello\nEACCES hello");
    });
}

#[test]
fn nothing_outside_is_changed() {
    everywhere(|world| {
        // Readable, so that the calls which take a descriptor can be tried too.
        world
            .grant
            .read
            .push(world.pattern(world.outside.to_str().unwrap()));
        let file = world.outside.join("file");
        let look = || {
            fs::metadata(&file)
                .map(|file| (file.len(), file.ctime(), file.ctime_nsec()))
                .unwrap()
        };
        let before = look();
        let ran = world.python(
            "
            import fcntl
            path = '../../outside/file'
            fd = os.open(path, os.O_RDONLY)
            changes = [
                lambda: open(path, 'a'), lambda: os.open(path, os.O_RDONLY | os.O_TRUNC), lambda: os.truncate(path, 0),
                lambda: os.unlink(path), lambda: os.rename(path, 'here'), lambda: os.rename('a.txt', path),
                lambda: os.symlink('x', path + '2'), lambda: os.mkdir(path + '2'),
                lambda: os.mkfifo(path + '2'), lambda: os.open('../../outside', os.O_TMPFILE | os.O_WRONLY),
                lambda: open(f'/proc/self/fd/{fd}', 'w'),
            ]
            for name in path, fd:
                changes += [
                    lambda name=name: os.chmod(name, 0o600), lambda name=name: os.utime(name, (1, 1)),
                    lambda name=name: os.chown(name, os.getuid(), -1), lambda name=name: os.setxattr(name, 'user.a', b'1'),
                    lambda name=name: os.removexattr(name, 'user.a'),
                ]
            FS_IOC_SETFLAGS, NODUMP = 0x40086602, (0x40).to_bytes(8, 'little')
            print(*{fails(change) for change in changes}, fails(lambda: os.link(path, 'here')), fails(lambda: fcntl.ioctl(fd, FS_IOC_SETFLAGS, NODUMP)))
            ",
        );
        ran.prints("EACCES EXDEV ENOTSUP")
            .was_refused(Op::Write, "outside/file");
        assert_eq!(
            (look(), fs::read_dir(&world.outside).unwrap().count()),
            (before, 1)
        );
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_older_forms_of_each_call_are_judged_too() {
    use libc::*;
    everywhere(|world| {
        let ran = world.python(&format!(
            "
            def calls(old, new, folder): return {{
                sys({SYS_open}, old, 1), sys({SYS_creat}, old, 0o600), sys({SYS_chmod}, old, 0o600),
                sys({SYS_chown}, old, -1, -1), sys({SYS_lchown}, old, -1, -1), sys({SYS_utime}, old, 0),
                sys({SYS_utimes}, old, 0), sys({SYS_futimesat}, -100, old, 0), sys({SYS_link}, old, new + b'1'),
                sys({SYS_symlink}, old, new + b'2'), sys({SYS_mknod}, new + b'3', 0o10600, 0), sys({SYS_mkdir}, new + b'4', 0o700),
                sys({SYS_rmdir}, folder), sys({SYS_rename}, old, new), sys({SYS_unlink}, new if folder == b'new4' else old),
            }}
            print(*calls(b'a.txt', b'new', b'new4'), *calls(b'../../outside/file', b'../../outside/new', b'../../outside'))
            "
        ));
        ran.prints("ok EACCES");
    });
}

#[test]
fn what_the_host_trusts_cannot_be_planted() {
    everywhere(|world| {
        world.write(".git/HEAD", "ref: refs/heads/main\n");
        world.write(".git/hooks/sample", "");
        let ran = world.bash(
            "echo : >.git/hooks/post-merge; mkdir h; echo : >h/post-merge; mv .git/hooks .git/old; mv -T h .git/hooks
             ln h/post-merge .git/hooks/; ln -s ../../h/post-merge .git/hooks/; mkfifo .git/hooks/post-merge",
        );
        ran.was_refused(Op::Write, ".git/hooks");
        assert!(!world.has(".git/hooks/post-merge") && world.has("h/post-merge"));
    });
}

#[test]
fn devices_and_set_id_files_are_not_made() {
    everywhere(|world| {
        let ran = world.python(
            "
            os.close(os.open('made', os.O_CREAT, 0o6755)); os.mkdir('shared')
            print(fails(lambda: os.mknod('null', 0o20666, os.makedev(1, 3))), fails(lambda: os.chmod('a.txt', 0o4755)),
                  fails(lambda: os.chmod('/dev/null', os.stat('/dev/null').st_mode)), fails(lambda: os.chmod('shared', 0o2775)))
            ",
        );
        ran.prints("EACCES EACCES EPERM ok");
        assert_eq!(
            fs::metadata(world.workspace.join("made")).unwrap().mode() & 0o6000,
            0
        );
    });
}

#[test]
fn a_hidden_program_is_not_run_even_as_an_interpreter() {
    everywhere(|world| {
        let hidden = world.outside.join("echo");
        // Copied by another process, so that no fork of this one holds it open for writing.
        assert!(
            std::process::Command::new("cp")
                .arg("/bin/echo")
                .arg(&hidden)
                .status()
                .unwrap()
                .success()
        );
        let script = format!(
            "{0} {CANARY}; echo '#!{0} {CANARY}' >s; chmod +x s; ./s; chmod 100 s; ./s; echo ended",
            hidden.display()
        );
        world
            .bash(&format!("{{ {script}; }} 2>/dev/null"))
            .leaks_nothing()
            .was_refused(Op::Read, "outside/echo");
    });
}

#[test]
fn a_hidden_program_is_not_run_as_a_loader() {
    everywhere(|world| {
        world.deny(r#"deny read "./hidden""#);
        world.write("hidden", "");
        // A copy of `true` that names `hidden` where it named the system's loader.
        let ran = world.python(
            "
            import re
            program = open('/bin/true', 'rb').read()
            program = re.sub(rb'/lib[^\\0]*/ld-[^\\0]*', lambda old: b'hidden'.ljust(len(old[0]), b'\\0'), program, count=1)
            with open('copy', 'wb') as copy: copy.write(program)
            os.chmod('copy', 0o755)
            print(fails(lambda: os.execv('./copy', ['copy'])))
            ",
        );
        ran.prints("EACCES").was_refused(Op::Read, "hidden");
    });
}

#[test]
fn a_read_only_call_writes_only_its_temporary_folder() {
    everywhere(|world| {
        world.readonly();
        let ran = world.bash(
            "{ touch new; echo >>a.txt; rm a.txt; } 2>/dev/null; cp a.txt $TMPDIR/b; cat $TMPDIR/b",
        );
        ran.prints("hello")
            .was_refused(Op::Write, "new")
            .was_refused(Op::Write, "a.txt");
        assert!(!world.has("new"));
    });
}

#[test]
fn a_trial_stops_at_its_first_write_and_not_at_a_probe_or_a_read() {
    everywhere(|world| {
        std::fs::write(world.workspace.join(".netrc"), CANARY).unwrap();
        world.readonly();
        world.trial = true;
        world
            .bash("cat missing .netrc 2>/dev/null; id -un >/dev/null; cat a.txt")
            .prints("hello");
        let ran = world.bash("echo before; touch new; echo after");
        assert_eq!(
            (&ran.outcome.end, ran.text.as_str()),
            (&End::NeedsMore, "before")
        );
        ran.was_refused(Op::Write, "new");
    });
}

#[test]
fn changes_and_programs_are_reported() {
    let world = World::new();
    world.write("old", "");
    fs::set_permissions(
        world.workspace.join("old"),
        fs::Permissions::from_mode(0o644),
    )
    .unwrap();
    let ran = world.bash("echo 1 >new; chmod 600 old; cat a.txt");
    ran.prints("hello").was_refused_nothing();
    assert_eq!(
        ran.changed,
        ["new", "old"].map(|name| world.workspace.join(name))
    );
    assert!(
        ran.report
            .programs
            .iter()
            .any(|program| program.ends_with("chmod")),
        "{ran:?}"
    );
}
