//! For a file that another program, such as a guarded agent, opens itself on a call's behalf.

use std::path::Path;

use toolgate_policy::Access;

use super::Sandbox;
use super::fault::Bar;
use super::judge::shared_entry;
use super::ledger::Standing;
use super::sys::{self, Kind};
use crate::Refusal;

const HOLDS_CREDENTIALS: Bar =
    Bar::Protected("it holds credentials; a command can read it with those blanked");
const MAKES_REPOSITORY: Bar =
    Bar::Protected("it would make a git repository of files that were not vetted; use `git init`");

impl Sandbox {
    /// Refuses a real path that [`Sandbox::judge`] passes only because [`Sandbox::open`] would filter
    /// or check what is there. Notes nothing.
    pub fn judge_for_outsider(&self, path: &Path, access: Access) -> Result<(), Refusal> {
        let call = &self.0;
        if call.keep_credentials(path).is_err() {
            return Err(HOLDS_CREDENTIALS.refusal(path, access));
        }
        let missing = |path: &&Path| sys::pin(path).is_err();
        let mut made = path.ancestors().take_while(missing);
        if access == Access::Write && made.any(super::git::makes_repository) {
            return Err(MAKES_REPOSITORY.refusal(path, access));
        }
        let stat = sys::stat_in(nix::fcntl::AT_FDCWD, path).ok();
        let file = stat.filter(|stat| Kind::of(stat) == Kind::File);
        let bar = file.and_then(|stat| {
            let zone = call.allow(path, Kind::File, access).ok()?;
            call.object_bar(zone, path, &stat, access)
        });
        bar.map_or(Ok(()), |bar| Err(bar.refusal(path, access)))
    }

    /// Notes that a program outside the sandbox will write a real path on this call's behalf. If
    /// that makes or replaces an entry of `/tmp`, it is the workspace's own, as if a command had.
    pub fn promise_write(&self, path: &Path) {
        let ledger = self.0.session.ledger();
        match shared_entry(path).map(|entry| (entry, ledger.standing(entry))) {
            Some((entry, Standing::Vacant)) => ledger.promise(entry),
            Some((entry, Standing::Own)) if entry == path => ledger.promise(entry),
            _ => {}
        }
    }
}
