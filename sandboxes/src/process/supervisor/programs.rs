//! Starting programs, and following the shell from directory to directory.
//!
//! Neither `execve` nor `chdir` can be done on a command's behalf, so the kernel continues both. That is
//! safe because neither gives anything away: whatever runs is still inside the sandbox, and each use of a
//! directory is judged.

use std::ffi::{OsStr, c_int};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, readlink};
use nix::sys::stat::fstat;
use nix::unistd::{AccessFlags, Pid, faccessat};

use super::field;
use super::reply::{Answer, Failure, Reply};
use super::request::{PathArguments, Request};
use crate::Op;
use crate::sys::fd_path;

/// How many interpreters the kernel follows, one naming the next.
const MAX_INTERPRETERS: usize = 5;
/// Where the system keeps its dynamic loader.
const LOADER_FOLDERS: [&str; 2] = ["/lib", "/lib64"];
/// The kernel's bounds on one argument, and on all of them.
const MAX_ARGUMENT_BYTES: usize = 128 << 10;
const MAX_ARGV_BYTES: usize = 6 << 20;

/// The first process, for as long as it runs the program that it started with.
#[derive(Debug, Default)]
pub struct Shell {
    pid: Option<Pid>,
    replaced: bool,
    /// Its working directory.
    pub cwd: Option<PathBuf>,
}

impl Request<'_> {
    pub fn execute(&self, path: PathArguments, argv: u64, flags: u64) -> Answer {
        let (mut named, follow) =
            self.absolute_path_with(path, flags, flags as c_int & libc::AT_SYMLINK_NOFOLLOW == 0)?;
        let mut program = self.sandbox().pin(self.at(&named), follow)?;
        let has_rules = !self.sandbox().grant().denials.exec.is_empty();
        let mut argv = if has_rules {
            self.arguments(argv)?
        } else {
            Vec::new()
        };
        let real = self.admit(&named, &program, &argv)?;

        // The kernel opens interpreters without a system call that could be trapped, so each one is
        // judged here.
        for _ in 0..MAX_INTERPRETERS {
            let Some((interpreter, option)) = interpreter_of(&File::open(fd_path(&program))?)
            else {
                break;
            };
            let leading = [
                Some(interpreter.display().to_string()),
                option,
                Some(named.display().to_string()),
            ];
            argv.splice(..argv.len().min(1), leading.into_iter().flatten());
            named = self.make_absolute(libc::AT_FDCWD as u64, interpreter)?;
            program = self.sandbox().pin(self.at(&named), true)?;
            self.admit(&named, &program, &argv)?;
        }

        self.sandbox().recorder().started(&real);
        let mut shell = self.supervisor.shell.lock();
        shell.replaced |= shell.pid == Some(self.notification.thread);
        shell.pid.get_or_insert(self.notification.thread);
        Ok(Reply::Continue)
    }

    /// Checks a program against the `deny exec` rules, under the name it was given and under its real
    /// path. Returns the real path.
    fn admit(&self, named: &Path, program: &OwnedFd, argv: &[String]) -> Result<PathBuf, Failure> {
        // A search of `PATH` skips what cannot be run, so that is not recorded as a refusal.
        if fstat(program)?.st_mode & libc::S_IFMT != libc::S_IFREG {
            return Err(Errno::EACCES.into());
        }
        let link = fd_path(program);
        faccessat(AT_FDCWD, &link, AccessFlags::X_OK, AtFlags::AT_EACCESS)?;
        let real = PathBuf::from(readlink(&link)?);
        if self.sandbox().is_placeholder(&real) {
            return Err(Errno::EACCES.into());
        }
        let rules = &self.sandbox().grant().denials.exec;
        if !rules.is_empty()
            && let Some(rule) = rules
                .denial(&real, argv)
                .or_else(|| rules.denial(named, argv))
        {
            let name = named.file_name().unwrap_or_default().to_string_lossy();
            let words = std::iter::once(&*name).chain(argv.iter().skip(1).map(String::as_str));
            let whole = words.collect::<Vec<_>>().join(" ");
            let command: String = whole.chars().take(200).collect();
            return Err(self.refuse(Op::Exec, command, rule));
        }
        Ok(real)
    }

    fn arguments(&self, list: u64) -> nix::Result<Vec<String>> {
        let (mut argv, mut bytes) = (Vec::new(), 0);
        if list == 0 {
            return Ok(argv);
        }
        while bytes < MAX_ARGV_BYTES {
            let [address] = self.numbers(list.wrapping_add(8 * argv.len() as u64))?;
            if address == 0 {
                return Ok(argv);
            }
            let argument = self
                .string(address as u64, MAX_ARGUMENT_BYTES)
                .map_err(|_| Errno::E2BIG)?;
            bytes += argument.len() + size_of::<u64>();
            argv.push(String::from_utf8_lossy(&argument).into_owned());
        }
        Err(Errno::E2BIG)
    }

    /// Records the shell's new directory. That cannot be left until it exits: `exit` cannot be trapped
    /// safely, and a zombie has no directory.
    pub fn change_directory(&self, path: PathArguments) -> Answer {
        let mut shell = self.supervisor.shell.lock();
        if shell.pid == Some(self.notification.thread)
            && !shell.replaced
            && let Ok(named) = self.absolute_path(path)
            && let Ok(real) = self.sandbox().locate(self.at(&named))
            && real.join(".").is_dir()
        {
            shell.cwd = Some(real);
        }
        Ok(Reply::Continue)
    }
}

/// The program that the kernel loads to run this one, and the option that it gives it.
fn interpreter_of(file: &File) -> Option<(PathBuf, Option<String>)> {
    let mut head = [0; 256];
    file.read_at(&mut head, 0).ok()?;
    let path = |bytes: &[u8]| Path::new(OsStr::from_bytes(bytes)).to_owned();
    let Some(script) = head.strip_prefix(b"#!") else {
        // The system's own loader is named by nearly every program, and hides nothing.
        let loader = path(&loader_of(file, &head)?);
        let is_usual = |folder| loader.parent() == Some(Path::new(folder));
        return (!LOADER_FOLDERS.into_iter().any(is_usual)).then_some((loader, None));
    };
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let line = script.split(|byte| matches!(byte, b'\n' | 0)).next()?;
    let mut words = line
        .get(line.iter().position(|byte| !is_blank(byte))?..)?
        .splitn(2, is_blank);
    let interpreter = path(words.next()?);
    let option = words
        .next()
        .map(|option| String::from_utf8_lossy(option).trim().to_owned());
    Some((interpreter, option.filter(|option| !option.is_empty())))
}

/// The dynamic loader that a 64-bit ELF file names.
fn loader_of(file: &File, header: &[u8]) -> Option<Vec<u8>> {
    const ENTRY_BYTES: usize = size_of::<libc::Elf64_Phdr>();
    let read = |offset: [u8; 8], length: usize| {
        let mut bytes = vec![0; length];
        file.read_at(&mut bytes, u64::from_ne_bytes(offset))
            .ok()
            .map(|_| bytes)
    };
    header.strip_prefix(b"\x7fELF")?;
    let entries = usize::from(u16::from_ne_bytes(field(header, 56)?));
    let table = read(field(header, 32)?, entries * ENTRY_BYTES)?;
    let mut entries = table.chunks_exact(ENTRY_BYTES);
    let entry = entries.find(|entry| field(entry, 0) == Some(libc::PT_INTERP.to_ne_bytes()))?;
    let name = read(field(entry, 8)?, libc::PATH_MAX as usize)?;
    name.split(|&byte| byte == 0).next().map(<[u8]>::to_vec)
}
