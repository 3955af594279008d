//! The account that this process runs as. No variable changes it.

use std::path::PathBuf;

use nix::unistd::{Uid, User};

/// Its name, or else its number.
pub(crate) fn name() -> String {
    entry().map_or_else(|| Uid::effective().to_string(), |(name, _)| name)
}

/// Its home.
pub(crate) fn home() -> Option<PathBuf> {
    entry().map(|(_, home)| home).filter(|it| it.is_absolute())
}

/// Its name and home. `/etc/passwd` is read first, since starting the C library's name service
/// takes longer than recording a call, and most accounts are local.
fn entry() -> Option<(String, PathBuf)> {
    let uid = Uid::effective();
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let local = accounts.lines().find_map(|account| {
        let mut fields = account.split(':');
        let name = fields.next()?;
        (fields.nth(1)?.parse() == Ok(uid.as_raw())).then_some(())?;
        Some((name.to_owned(), fields.nth(2)?.into()))
    });
    local.or_else(|| User::from_uid(uid).ok()?.map(|user| (user.name, user.dir)))
}
