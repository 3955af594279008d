//! Caches directory listings. Before a call changes the workspace, its directories are searched for
//! symlinks and repositories that protect other paths. With this cache, which is kept from one
//! process to the next, that search costs one `stat` for each directory that has not changed.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::FileStat;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use toolgate_policy::grant::protected::may_start_with;

use crate::state_file::StateFile;
use crate::sys::{self, Entry, Identity, Kind};

/// The first word of every line of the file.
const VERSION: &str = "1";
const KINDS: [(u8, Kind); 3] = [(b'd', Kind::Dir), (b'l', Kind::Symlink), (b'f', Kind::File)];

/// How far apart two changes must be in order to get different times: a few of the kernel's ticks.
const TICKS: Duration = Duration::from_millis(25);
/// The same, on a file system that keeps whole seconds, or only even ones.
const COARSE_TICKS: Duration = Duration::from_secs(3);

/// The directories and symlinks in a directory, and those of its files whose names can matter.
pub type Names = Arc<[(OsString, Kind)]>;

/// One state of a directory. Adding, removing or renaming an entry moves its time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    identity: Identity,
    changed: Duration,
}

impl Stamp {
    fn of(stat: &FileStat) -> Option<Self> {
        let seconds = stat.st_ctime.try_into().ok()?;
        Some(Self {
            identity: sys::identity(stat),
            changed: Duration::new(seconds, stat.st_ctime_nsec.try_into().ok()?),
        })
    }

    /// Whether any change after `now` is sure to show as another stamp.
    fn is_settled(self, now: SystemTime) -> bool {
        let is_coarse = self.changed.subsec_nanos() == 0;
        let margin = if is_coarse { COARSE_TICKS } else { TICKS };
        now.duration_since(UNIX_EPOCH)
            .is_ok_and(|now| now.saturating_sub(self.changed) > margin)
    }
}

/// What has been listed in one workspace.
#[derive(Debug)]
pub struct Listings {
    pub file: StateFile,
    cache: Mutex<Cache>,
}

#[derive(Debug, Default)]
struct Cache {
    listings: FxHashMap<OsString, (Stamp, Names)>,
    /// The directories that have been listed since the file was written.
    unsaved: Vec<PathBuf>,
    /// How many lines the file has, once it has been read.
    lines: Option<usize>,
}

impl Listings {
    pub fn new(path: PathBuf) -> Self {
        Self {
            file: StateFile::new(path),
            cache: Mutex::default(),
        }
    }

    /// The names in the real directory `dir`.
    pub fn of(&self, dir: &Path) -> nix::Result<Names> {
        self.as_of(dir, SystemTime::now)
    }

    fn as_of(&self, dir: &Path, now: impl Fn() -> SystemTime) -> nix::Result<Names> {
        let stamp = Stamp::of(&sys::stat_in(AT_FDCWD, dir)?);
        if let Some((known, names)) = self.cache.lock().listings.get(dir.as_os_str())
            && Some(*known) == stamp
        {
            return Ok(Arc::clone(names));
        }
        let stamp = stamp.filter(|stamp| stamp.is_settled(now()));
        let matters = |Entry { name, kind, .. }: &Entry| match kind {
            Kind::Dir | Kind::Symlink => true,
            Kind::File => may_start_with(name.as_encoded_bytes()),
            _ => false,
        };
        let entries = sys::list(dir)?.into_iter().filter(matters);
        let names: Names = entries.map(|entry| (entry.name, entry.kind)).collect();
        if let Some(stamp) = stamp {
            let mut cache = self.cache.lock();
            cache
                .listings
                .insert(dir.into(), (stamp, Arc::clone(&names)));
            cache.unsaved.push(dir.to_owned());
        }
        Ok(names)
    }

    /// Takes in what earlier processes saved. A listing that is out of date has a stamp that no longer matches.
    pub fn load(&self) -> io::Result<()> {
        let mut cache = self.cache.lock();
        if let (None, Some(file)) = (cache.lines, self.file.open(true)?) {
            let mut text =
                vec![0; usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?];
            file.read_exact_at(&mut text, 0)?;
            let text = String::from_utf8_lossy(&text);
            cache.listings.extend(text.lines().filter_map(parse_line));
            cache.lines = Some(text.lines().count());
        }
        Ok(())
    }

    /// Adds what is new to the file, or starts that afresh once it is far longer than the `live` directories need.
    pub fn save(&self, live: usize) -> io::Result<()> {
        let mut cache = self.cache.lock();
        let (Some(lines), Some(mut file)) = (cache.lines, self.file.open(true)?) else {
            return Ok(());
        };
        let unsaved = std::mem::take(&mut cache.unsaved);
        if lines > 2 * live + 2000 {
            *cache = Cache::default();
            return file.set_len(0);
        }
        cache.lines = Some(lines + unsaved.len());
        let mut text = String::new();
        for dir in unsaved {
            if let Some((stamp, names)) = cache.listings.get(dir.as_os_str()) {
                write_line(&mut text, &dir, *stamp, names);
            }
        }
        file.write_all(text.as_bytes())
    }
}

/// A line starts with its line break and ends with a dot, so that one that was cut short is not read.
fn write_line(
    text: &mut String,
    dir: &Path,
    Stamp {
        identity: (device, inode),
        changed,
    }: Stamp,
    names: &Names,
) {
    let mut joined = Vec::new();
    for (name, kind) in names.iter() {
        joined.extend(
            KINDS
                .iter()
                .filter(|(_, known)| known == kind)
                .map(|(letter, _)| letter),
        );
        joined.extend(name.as_encoded_bytes().iter().chain(b"/"));
    }
    let (dir, names) = (hex::encode(sys::bytes(dir)), hex::encode(joined));
    let _ = write!(
        text,
        "\n{VERSION} {device} {inode} {} {dir} {names} .",
        changed.as_nanos()
    );
}

fn parse_line(line: &str) -> Option<(OsString, (Stamp, Names))> {
    let [VERSION, device, inode, changed, dir, names, "."] =
        line.split(' ').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let stamp = Stamp {
        identity: (device.parse().ok()?, inode.parse().ok()?),
        changed: Duration::from_nanos(changed.parse().ok()?),
    };
    let joined = hex::decode(names).ok()?;
    let names = joined
        .split(|byte| *byte == b'/')
        .filter_map(<[u8]>::split_first)
        .map(|(letter, name)| {
            let (_, kind) = KINDS.iter().find(|(known, _)| known == letter)?;
            Some((OsString::from_vec(name.to_vec()), *kind))
        });
    Some((
        OsString::from_vec(hex::decode(dir).ok()?),
        (stamp, names.collect::<Option<_>>()?),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_is_kept_once_its_directory_has_settled_and_until_it_changes() {
        let scratch = tempfile::tempdir().unwrap();
        let (dir, file) = (
            scratch.path().canonicalize().unwrap().join("d"),
            scratch.path().join("saved"),
        );
        std::fs::create_dir_all(dir.join("first")).unwrap();
        let stamp = || Stamp::of(&sys::stat(&dir).unwrap()).unwrap();
        let (listings, before) = (Listings::new(file.clone()), stamp());
        let list = |listings: &Listings, now| listings.as_of(&dir, || now).unwrap();
        let is_kept = |listings, now| Arc::ptr_eq(&list(listings, now), &list(listings, now));
        let (early, later) = (
            UNIX_EPOCH + before.changed,
            UNIX_EPOCH + before.changed + 2 * COARSE_TICKS,
        );
        listings.load().unwrap();
        assert!(!is_kept(&listings, early) && is_kept(&listings, later));

        listings.save(1).unwrap();
        let next = Listings::new(file);
        next.load().unwrap();
        assert!(is_kept(&next, early) && list(&next, early) == list(&listings, later));

        std::fs::write(dir.join(".second"), "").unwrap();
        while stamp() == before {
            tempfile::NamedTempFile::new_in(&dir).unwrap();
        }
        assert_eq!(list(&next, later).len(), 2);
    }
}
