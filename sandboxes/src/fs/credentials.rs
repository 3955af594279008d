//! Files that mix settings with credentials. Tools need the settings, so a command reads a copy
//! with the credentials blanked, and may not move or overwrite the original.
//!
//! A copy has the length of its original, since some programs take the size from `stat`.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::stat::{fchmod, fstat};
use parking_lot::Mutex;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::is_one_of;
use toolgate_policy::grant::within;

use super::fault::{Bar, Fault};
use super::judge::Zone;
use super::sys::{self, Identity, Kind};
use super::{Call, git};

const HOLDS_CREDENTIALS: Bar = Bar::Protected("it holds credentials");
const LEFT_OUT: Bar = Bar::Protected("its credentials were blanked, and the rest was read");

/// The most files that one call is remembered to have written. Older ones are filtered like any other.
const MAX_AUTHORED: usize = 32;

/// How the names of secret settings end.
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "token", "password", "passwd", "pass", "passphrase", "secret", "_auth", "authident", "apikey", "_key", "-key",
    "extraheader", "credentials",
];

/// Files that are filtered wherever they are.
#[rustfmt::skip]
const BY_NAME: &[(Format, &[&str])] = &[
    (Format::Git, &[".gitconfig", "gitconfig", "config.worktree", "config.worktree.lock"]),
    (Format::MaybeGit, &["config", "config.lock"]),
    (Format::Lines, &[".npmrc", "npmrc", ".yarnrc", ".yarnrc.yml", "pip.conf", ".condarc"]),
];

/// How a file is filtered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// git's configuration.
    Git,
    /// git's configuration if it is a repository's, and otherwise left alone.
    MaybeGit,
    /// One setting to a line, as in INI, TOML and YAML.
    Lines,
    /// [`Format::Lines`], where whatever is not a setting is blanked too.
    Settings,
    /// Maven's `settings.xml`, of which only the mirrors are kept.
    Maven,
}

impl Format {
    /// What a command may see of `content`, if that is not all of it.
    fn filter(self, path: &Path, content: &[u8]) -> Option<Vec<u8>> {
        let is_repository = || {
            memchr::memmem::find(content, b"repositoryformatversion").is_some()
                || git::is_git_dir(sys::split(path).0)
        };
        let shown = match self {
            Self::MaybeGit if !is_repository() => return None,
            Self::Git | Self::MaybeGit => git::without_credentials(content),
            Self::Lines | Self::Settings => content
                .split(|byte| *byte == b'\n')
                .map(|line| self.filter_line(line))
                .collect::<Vec<_>>()
                .join(&b'\n'),
            Self::Maven => padded(
                maven_mirrors(&String::from_utf8_lossy(content)),
                content.len(),
            ),
        };
        (shown != content).then_some(shown)
    }

    fn filter_line(self, line: &[u8]) -> Vec<u8> {
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"=\"'".contains(byte);
        let words: Vec<_> = line
            .split(is_separator)
            .filter(|word| !word.is_empty())
            .collect();
        let sets_secret = |pair: &[&[u8]]| match pair {
            [name, value] => {
                let name = name.strip_suffix(b":").unwrap_or(name);
                (is_secret_name(name) || name == b"key") && !value.starts_with(b"${")
            }
            _ => false,
        };
        let is_stray = self == Self::Settings
            && matches!(words.as_slice(), [word] if !word.ends_with(b":") && !line.contains(&b'='));
        let shown = if is_stray || words.windows(2).any(sets_secret) {
            Vec::new()
        } else {
            without_logins(line)
        };
        padded(shown, line.len())
    }
}

pub(super) fn format_by_name(name: &[u8]) -> Option<Format> {
    let (format, _) = BY_NAME.iter().find(|(_, names)| is_one_of(name, names))?;
    Some(*format)
}

fn maven_mirrors(settings: &str) -> Vec<u8> {
    let inner = settings
        .rsplit_once("<mirrors>")
        .and_then(|(_, rest)| rest.split_once("</mirrors>"));
    let mirrors = inner
        .map(|(mirrors, _)| format!("<mirrors>{mirrors}</mirrors>"))
        .unwrap_or_default();
    without_logins(format!("<settings>{mirrors}</settings>").as_bytes())
}

pub(super) fn padded(mut text: Vec<u8>, len: usize) -> Vec<u8> {
    text.resize(len.max(text.len()), b' ');
    text
}

pub(super) fn is_secret_name(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_ENDINGS
        .iter()
        .any(|ending| name.ends_with(ending.as_bytes()))
}

/// `text` with the `user:password@` of each URL left out. An SSH user with no password stays.
pub(super) fn without_logins(text: &[u8]) -> Vec<u8> {
    let (mut kept, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some(scheme_end) = memchr::memmem::find(rest, b"://") {
        let (head, tail) = rest.split_at(scheme_end + 3);
        let authority = tail
            .split(|byte| b"/\"".contains(byte) || byte.is_ascii_whitespace())
            .next()
            .unwrap_or_default();
        let (login, after) = tail.split_at(memchr::memrchr(b'@', authority).map_or(0, |at| at + 1));
        kept.extend_from_slice(head);
        if head.ends_with(b"ssh://") && !login.contains(&b':') {
            kept.extend_from_slice(login);
        }
        rest = after;
    }
    kept.extend_from_slice(rest);
    kept
}

/// The latest filtered files whose whole content came from this call, so that they hide nothing from it.
///
/// Each is held, or its inode number could pass to a file that does have something to hide.
#[derive(Debug, Default)]
pub(super) struct Authored(Mutex<VecDeque<(Identity, OwnedFd)>>);

impl Authored {
    pub(super) fn insert(&self, file: impl AsFd) -> nix::Result<()> {
        let entry = (
            sys::identity(&fstat(&file)?),
            sys::reopen(&file, OFlag::O_PATH)?,
        );
        let mut files = self.0.lock();
        if files.len() == MAX_AUTHORED {
            files.retain(|(_, pin)| fstat(pin).is_ok_and(|stat| stat.st_nlink > 0));
        }
        files.truncate(MAX_AUTHORED - 1);
        files.push_front(entry);
        Ok(())
    }

    pub(super) fn contains(&self, identity: Identity) -> bool {
        self.0.lock().iter().any(|(known, _)| *known == identity)
    }
}

impl Call {
    /// `file`, or a filtered copy if it holds credentials.
    pub(super) fn without_credentials(
        &self,
        path: &Path,
        zone: Zone,
        file: OwnedFd,
    ) -> Result<OwnedFd, Fault> {
        match self.format(path).filter(|_| zone != Zone::Proc) {
            Some(format) => Ok(self.filtered_copy(path, format, &file)?.unwrap_or(file)),
            None => Ok(file),
        }
    }

    /// Reports that a project's own file is not shown whole, since a command may be about to copy or commit it.
    pub(super) fn note_filtering(&self, path: &Path, zone: Zone) {
        if zone == Zone::Granted
            && format_by_name(sys::split(path).1) == Some(Format::Lines)
            && self.keep_credentials(path).is_err()
        {
            self.recorder.refused(LEFT_OUT.refusal(path, Access::Read));
        }
    }

    /// The settings in a protected file of the home, such as the registry in `~/.npmrc`.
    pub(super) fn settings_only(&self, path: &Path) -> Result<Option<OwnedFd>, Fault> {
        let Some(format) = self
            .listed_format(path)
            .filter(|format| *format != Format::Git)
        else {
            return Ok(None);
        };
        let file = sys::open(
            path,
            OFlag::O_RDONLY | OFlag::O_NONBLOCK,
            nix::sys::stat::Mode::empty(),
        )?;
        Ok(Some(
            self.filtered_copy(path, format, &file)?.unwrap_or(file),
        ))
    }

    /// Refuses to move, link or change a file that holds credentials: the first two would take
    /// them past the filter, and writing back what was read would lose them.
    pub(super) fn keep_credentials(&self, path: &Path) -> Result<(), Bar> {
        let Some(format) = self.format(path) else {
            return Ok(());
        };
        match sys::pin(path) {
            Ok(pin) if !matches!(self.shown(path, format, &pin), Ok(None)) => {
                Err(HOLDS_CREDENTIALS)
            }
            Err(nix::errno::Errno::EACCES) => Err(HOLDS_CREDENTIALS),
            _ => Ok(()),
        }
    }

    /// Whether a file that moves with its directory is filtered there as it is here.
    pub(super) fn keeps_its_filter(&self, old: &Path, new: &Path) -> bool {
        let by_name = self.format(old).is_none_or(|format| {
            format != Format::MaybeGit || new.parent().is_some_and(git::is_named_git_dir)
        });
        by_name && self.format(old) == self.format(new)
    }

    /// Notes that `file`, which held no credentials, has been opened for writing.
    pub(super) fn note_authored(&self, path: &Path, file: impl AsFd) -> nix::Result<()> {
        if self.format(path).is_some() {
            self.authored.insert(file)?;
        }
        Ok(())
    }

    /// Whether `path` is in a scratch folder, where a command put whatever there is.
    fn is_sandbox_made(&self, path: &Path) -> bool {
        self.session.scratch_roots().any(|root| within(path, root))
    }

    fn format(&self, path: &Path) -> Option<Format> {
        let format = self
            .listed_format(path)
            .or_else(|| format_by_name(sys::split(path).1))?;
        (!self.grant.names(path, path, Access::Read) && !self.is_sandbox_made(path))
            .then_some(format)
    }

    pub(super) fn listed_format(&self, path: &Path) -> Option<Format> {
        let mut listed = self.session.host().filtered.iter();
        listed
            .find(|(known, _)| known.as_os_str() == path.as_os_str())
            .map(|(_, format)| *format)
    }

    fn shown(
        &self,
        path: &Path,
        format: Format,
        file: impl AsFd,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let stat = fstat(&file)?;
        if Kind::of(&stat) != Kind::File || self.authored.contains(sys::identity(&stat)) {
            return Ok(None);
        }
        match sys::read_pinned(&file).map_err(Fault::from) {
            // A huge file that merely has the name `config`.
            Err(fault)
                if fault.is(nix::errno::Errno::EFBIG)
                    && format == Format::MaybeGit
                    && !git::is_git_dir(sys::split(path).0) =>
            {
                Ok(None)
            }
            content => Ok(format.filter(path, &content?)),
        }
    }

    fn filtered_copy(
        &self,
        path: &Path,
        format: Format,
        file: &OwnedFd,
    ) -> Result<Option<OwnedFd>, Fault> {
        let Some(shown) = self.shown(path, format, file)? else {
            return Ok(None);
        };
        let copy = sys::memory_file(&shown)?;
        let reader = sys::reopen(&copy, OFlag::O_RDONLY)?;
        // git gives a rewritten configuration the mode of the one that it read.
        fchmod(&copy, sys::mode_of(&fstat(file)?))?;
        Ok(Some(reader))
    }
}
