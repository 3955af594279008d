//! The account that this process runs as. It is looked up by user id, so `USER` and `HOME` cannot spoof it.

use std::path::PathBuf;

use nix::unistd::{Uid, User};

/// The account's name, or its user id if it has no entry.
pub(crate) fn name() -> String {
    entry().map_or_else(|| Uid::effective().to_string(), |(name, _)| name)
}

/// The account's home directory.
pub(crate) fn home() -> Option<PathBuf> {
    entry().map(|(_, home)| home).filter(|it| it.is_absolute())
}

/// The account's name and home. `/etc/passwd` is read first, since starting the C library's name
/// service takes longer than recording a call, and most accounts are local.
fn entry() -> Option<(String, PathBuf)> {
    let uid = Uid::effective();
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    // The fields are `name:password:uid:gid:comment:home:shell`.
    let local = accounts.lines().find_map(|account| {
        let mut fields = account.split(':');
        let name = fields.next()?;
        (fields.nth(1)?.parse() == Ok(uid.as_raw())).then_some(())?;
        Some((name.to_owned(), fields.nth(2)?.into()))
    });
    local.or_else(|| User::from_uid(uid).ok()?.map(|user| (user.name, user.dir)))
}
