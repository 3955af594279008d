//! Caches directory listings. Before a call changes the workspace, its directories are searched for
//! symlinks and repositories that protect other paths. With this cache, which is kept from one
//! process to the next, that search costs one `stat` for each directory that has not changed.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::FileStat;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use toolgate_policy::grant::protected::{is_env_name, may_start_with};

use crate::state_file::StateFile;
use crate::sys::{self, Entry, Identity, Kind};

/// The first word of every record of the file.
const VERSION: &[u8] = b"3";

/// How far apart two changes must be in order to get different times: a few of the kernel's ticks.
const TICKS: Duration = Duration::from_millis(25);
/// The same, on a file system that keeps whole seconds, or only even ones.
const COARSE_TICKS: Duration = Duration::from_secs(3);

/// The directories and symlinks in a directory, and those of its files whose names can matter.
/// Each is a letter for its kind, its name and a slash, so that loading many takes no parsing.
#[derive(Clone, Debug, Default)]
pub struct Names(Arc<[u8]>);

impl Names {
    fn of(entries: &[Entry]) -> Self {
        let mut joined = Vec::new();
        for Entry { name, kind, .. } in entries {
            let name = name.as_encoded_bytes();
            let letter = match kind {
                Kind::Dir => b"d",
                Kind::Symlink => b"l",
                Kind::File if may_start_with(name) || is_env_name(name) => b"f",
                _ => continue,
            };
            joined.extend([letter, name, b"/"].concat());
        }
        Self(joined.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, Kind)> {
        let names = self.0.split(|byte| *byte == b'/');
        names.filter_map(<[u8]>::split_first).map(|(letter, name)| {
            let kind = match letter {
                b'd' => Kind::Dir,
                b'l' => Kind::Symlink,
                _ => Kind::File,
            };
            (sys::as_path(name).as_os_str(), kind)
        })
    }
}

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
    /// How many records the file has, once it has been read. A damaged one counts as too many.
    records: Option<usize>,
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
            return Ok(names.clone());
        }
        let stamp = stamp.filter(|stamp| stamp.is_settled(now()));
        let names = Names::of(&sys::list(dir)?);
        if let Some(stamp) = stamp {
            let mut cache = self.cache.lock();
            cache.listings.insert(dir.into(), (stamp, names.clone()));
            cache.unsaved.push(dir.to_owned());
        }
        Ok(names)
    }

    /// Takes in what earlier processes saved. A listing that is out of date has a stamp that no longer matches.
    pub fn load(&self) -> io::Result<()> {
        let mut cache = self.cache.lock();
        if let (None, Some(file)) = (cache.records, self.file.open(true)?) {
            let mut text =
                vec![0; usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?];
            file.read_exact_at(&mut text, 0)?;
            let mut records = text.split(|byte| *byte == 0).filter(|it| !it.is_empty());
            let count = records.try_fold(0, |count, record| {
                let (dir, listing) = parse_record(record)?;
                cache.listings.insert(dir, listing);
                Some(count + 1)
            });
            cache.records = Some(count.unwrap_or(usize::MAX));
        }
        Ok(())
    }

    /// Adds what is new to the file, or starts that afresh once it is far longer than the `live` directories need.
    pub fn save(&self, live: usize) -> io::Result<()> {
        let mut cache = self.cache.lock();
        let (Some(records), Some(mut file)) = (cache.records, self.file.open(true)?) else {
            return Ok(());
        };
        let unsaved = std::mem::take(&mut cache.unsaved);
        if records > 2 * live + 2000 {
            *cache = Cache::default();
            return file.set_len(0);
        }
        cache.records = Some(records + unsaved.len());
        let mut text = Vec::new();
        for dir in unsaved {
            if let Some((stamp, names)) = cache.listings.get(dir.as_os_str()) {
                text.extend(record(sys::bytes(&dir), *stamp, &names.0));
            }
        }
        file.write_all(&text)
    }
}

/// A record starts with a NUL, which no path holds. It gives its lengths, so one that was cut short is not read.
fn record(dir: &[u8], stamp: Stamp, names: &[u8]) -> Vec<u8> {
    let ((device, inode), changed) = (stamp.identity, stamp.changed.as_nanos());
    let numbers = format!(" {device} {inode} {changed} {} {} ", dir.len(), names.len());
    [b"\0", VERSION, numbers.as_bytes(), dir, names].concat()
}

fn parse_record(record: &[u8]) -> Option<(OsString, (Stamp, Names))> {
    let mut fields = record.splitn(7, |byte| *byte == b' ');
    fields.next().filter(|version| *version == VERSION)?;
    let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u64>().ok();
    let stamp = Stamp {
        identity: (number()?, number()?),
        changed: Duration::from_nanos(number()?),
    };
    let (dir_length, names_length) = (number()?, number()?);
    let (dir, names) = fields
        .next()?
        .split_at_checked(dir_length.try_into().ok()?)?;
    let listing = (stamp, Names(names.into()));
    (names.len() as u64 == names_length).then(|| (sys::as_path(dir).into(), listing))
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
        let is_kept = |listings, now| Arc::ptr_eq(&list(listings, now).0, &list(listings, now).0);
        let (early, later) = (
            UNIX_EPOCH + before.changed,
            UNIX_EPOCH + before.changed + 2 * COARSE_TICKS,
        );
        listings.load().unwrap();
        assert!(!is_kept(&listings, early) && is_kept(&listings, later));

        listings.save(1).unwrap();
        let next = Listings::new(file);
        next.load().unwrap();
        assert!(is_kept(&next, early) && list(&next, early).0 == list(&listings, later).0);

        std::fs::write(dir.join(".second"), "").unwrap();
        while stamp() == before {
            tempfile::NamedTempFile::new_in(&dir).unwrap();
        }
        assert_eq!(list(&next, later).iter().count(), 2);
    }

    #[test]
    fn a_record_is_read_whole_or_not_at_all() {
        let stamp = Stamp {
            identity: (1, 2),
            changed: Duration::from_nanos(3),
        };
        let whole = record(b"/a b\n\xff", stamp, b"d1 2/l.env/");
        let (dir, (read, names)) = parse_record(&whole[1..]).unwrap();
        let names: Vec<_> = names.iter().collect();
        assert!(dir.as_encoded_bytes() == b"/a b\n\xff" && read == stamp);
        assert_eq!(
            names,
            [
                ("1 2".as_ref(), Kind::Dir),
                (".env".as_ref(), Kind::Symlink)
            ]
        );
        assert!((1..whole.len()).all(|end| parse_record(&whole[1..end]).is_none()));
    }
}
