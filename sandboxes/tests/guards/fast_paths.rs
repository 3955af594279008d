//! What is done for speed gives nothing away.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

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

#[test]
fn threads_that_open_at_once_each_get_their_own_file_and_no_secret() {
    everywhere(|world| {
        let ran = world.python(
            "
            from concurrent.futures import ThreadPoolExecutor
            cpus = os.sched_getaffinity(0)
            def work(n):
                os.mkdir(f'd{n}')
                folder = os.open(f'd{n}', os.O_RDONLY)
                for round in range(60):
                    with open(f'd{n}/f', 'w') as file: file.write(f'{n} {round}')
                    with open(os.open('f', os.O_RDONLY, dir_fd=folder)) as file: assert file.read() == f'{n} {round}'
                    with open('.env') as one, open('.env') as other: assert one.read() == other.read() != ''
                    assert fails(lambda: open(os.path.expanduser('~/.ssh/id_ed25519'))) == 'EACCES'
                assert os.sched_getaffinity(0) == cpus
                return open('.env').read()
            print(*set(ThreadPoolExecutor(6).map(work, range(6))), end='ended')
            ",
        );
        ran.leaks_nothing();
    });
}

#[test]
fn a_thread_is_asked_anew_for_its_directory_its_descriptors_and_its_umask() {
    everywhere(|world| {
        let ran = world.python(
            "
            top = os.getcwd()
            for name, mask in ('a', 0o077), ('b', 0o002):
                os.mkdir(f'{top}/{name}'); os.chdir(f'{top}/{name}'); os.umask(mask)
                fd = os.open('f', os.O_WRONLY | os.O_CREAT, 0o666)
                print(oct(os.stat(f'{top}/{name}/f').st_mode)[-3:], end=' ')
                os.fchmod(fd, 0o640)
                os.rename('f', 'moved'); open('f', 'w').close()
                os.utime(fd, (7, 7))
                print(os.stat('moved').st_mtime == 7 != os.stat('f').st_mtime, end=' ')
                open('moved (deleted)', 'w').close(); os.remove('moved')
                os.fchmod(fd, 0o400)
                print(oct(os.fstat(fd).st_mode)[-3:], oct(os.stat('moved (deleted)').st_mode)[-3:])
                os.close(fd)
            ",
        );
        ran.prints("600 True 400 600\n664 True 400 664");
    });
}

#[test]
fn an_affinity_that_is_set_while_its_thread_opens_files_holds() {
    everywhere(|world| {
        let ran = world.python(
            "
            import time
            cpus = os.sched_getaffinity(0)
            child = os.fork()
            if child == 0:
                for _ in range(200_000): os.close(os.open('.', os.O_RDONLY))
                os._exit(0)
            lost = 0
            for round in range(300):
                wanted = cpus if round % 2 else {min(cpus)}
                os.sched_setaffinity(child, wanted)
                os.kill(child, 19); os.waitpid(child, os.WUNTRACED)
                lost += os.sched_getaffinity(child) != wanted
                os.kill(child, 18)
                time.sleep(0.0005)
            os.kill(child, 9)
            print(lost)
            ",
        );
        ran.prints("0");
    });
}

#[test]
fn making_a_directory_that_is_there_fails_as_it_would_outside() {
    everywhere(|world| {
        let ran = world.python(
            "
            os.mkdir('d'); os.symlink('d', 'link'); os.symlink('nowhere', 'dangling'); open('f', 'w').close()
            print(*(fails(lambda: os.mkdir(path)) for path in ['d', 'd/', './d', 'link', 'dangling', 'f', 'f/x', 'no/x', 'f/.', 'no/..', 'd/.']))
            os.mkdir('link/inner'); print(fails(lambda: os.mkdir('link/inner')), os.listdir('d'))
            ",
        );
        ran.prints("EEXIST EEXIST EEXIST EEXIST EEXIST EEXIST ENOTDIR ENOENT ENOTDIR ENOENT EEXIST\nEEXIST ['inner']");
    });
}

#[test]
fn a_change_by_descriptor_reaches_its_own_file_while_the_host_swaps_names() {
    everywhere(|world| {
        let [a, b] = ["a", "b"].map(|name| {
            world.write(name, name);
            world.workspace.join(name)
        });
        let is_over = AtomicBool::new(false);
        let ran = std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in (0..5_000_000).take_while(|_| !is_over.load(SeqCst)) {
                    renameat2(AT_FDCWD, &a, AT_FDCWD, &b, RenameFlags::RENAME_EXCHANGE).unwrap();
                }
            });
            let ran = world.python(
                "
                fd, strays = os.open('a', os.O_RDONLY), 0
                for time in range(1, 1000):
                    try: os.utime(fd, (time, time))
                    except OSError: continue
                    strays += os.fstat(fd).st_mtime != time
                print(strays)
                ",
            );
            is_over.store(true, SeqCst);
            ran
        });
        ran.prints("0");
    });
}

#[test]
fn a_signal_reaches_a_threaded_program_that_waits_for_a_fifo() {
    everywhere(|world| {
        let ran = world.python(
            "
            import signal, threading, time
            os.mkfifo('fifo')
            def give_up(): time.sleep(10); os._exit(1)
            threading.Thread(target=give_up, daemon=True).start()
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            try: signal.setitimer(signal.ITIMER_REAL, 0.1); open('fifo')
            except KeyboardInterrupt: print('interrupted')
            ",
        );
        ran.prints("interrupted");
    });
}

#[test]
fn a_signal_for_another_thread_does_not_end_a_wait_for_a_fifo() {
    everywhere(|world| {
        // `SIGCHLD` is for the thread that made the child, which is itself waiting for a FIFO.
        let ran = world.python(
            "
            import signal, threading, time
            os.mkfifo('a'); os.mkfifo('b')
            signal.signal(signal.SIGCHLD, lambda *_: None)
            def parent(): os.posix_spawn('/bin/sleep', ['sleep', '0.05'], {}); os.open('b', os.O_RDONLY)
            def writer(): time.sleep(0.3); os.open('a', os.O_WRONLY)
            for work in parent, writer: threading.Thread(target=work, daemon=True).start()
            os.open('a', os.O_RDONLY); print('opened'); os._exit(0)
            ",
        );
        ran.prints("opened");
    });
}
