//! Holding an object without opening it, and judging what only the object can tell.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::{FileStat, Mode, fstat};
use toolgate_policy::Access;
use toolgate_policy::grant::within;

use super::fault::{Bar, Expect, Fault};
use super::judge::{OUTSIDE, Zone};
use super::procfs::{self, Descriptor};
use super::sys::{self, Kind};
use super::{At, Call, Caller, PathError, Sandbox, resolve};

const DEVICE: Bar = Bar::Protected("it is a device");
const NOT_PUBLIC: Bar = Bar::Protected("the system keeps it from other users");

impl Sandbox {
    /// An `O_PATH` descriptor for an existing object that may be read, or whose metadata may be changed.
    pub fn pin(&self, at: At<'_>, follow: bool, access: Access) -> Result<OwnedFd, PathError> {
        let call = &self.0;
        let demands_dir = resolve::demands_dir(at.path);
        let follow = follow || demands_dir;
        let pin_path = |path: &Path| {
            let pin = sys::pin(path)?;
            let stat = fstat(&pin)?;
            match Kind::of(&stat) {
                Kind::Symlink if follow => Err(Errno::ELOOP.into()),
                kind if demands_dir && kind != Kind::Dir => Err(Errno::ENOTDIR.into()),
                _ => call
                    .check_pinned(path, &stat, access, at.caller)
                    .map(|()| pin),
            }
        };
        let pin_descriptor = |descriptor: Descriptor| {
            // Nothing but the command's own descriptors leads to a pipe or an unlinked file.
            let is_nameless = descriptor.stat.st_nlink == 0
                || matches!(Kind::of(&descriptor.stat), Kind::Fifo | Kind::Socket);
            let is_held = || descriptor.is_held_for(Access::Read) || descriptor.is_held_for(access);
            match &descriptor.path {
                Some(path) => call.check_pinned(path, &descriptor.stat, access, at.caller)?,
                None if is_nameless && is_held() => {}
                None => return Err(descriptor.not_held(access)),
            }
            Ok(descriptor.pin)
        };
        call.serve(at.caller, || {
            let _turn = (access == Access::Write).then(|| call.take_turn());
            call.reach(
                at,
                (follow, access, Expect::Present),
                pin_path,
                pin_descriptor,
            )
        })
    }
}

impl Call {
    /// Judges an object that is pinned at its real path.
    fn check_pinned(
        &self,
        path: &Path,
        stat: &FileStat,
        access: Access,
        caller: Option<&dyn Caller>,
    ) -> Result<(), Fault> {
        let kind = Kind::of(stat);
        let barred = |bar: Bar| bar.at(path, access);
        let zone = match access {
            Access::Read => self.readable(path, kind).map_err(barred)?,
            Access::Write => self.adjustable(path, kind).map_err(barred)?,
        };
        match (zone, access) {
            (Zone::Vacant, _) => return Err(Errno::ENOENT.into()),
            (Zone::Terminal, _) => return check_terminal(path, stat, access, caller),
            (Zone::Device | Zone::Proc, Access::Write) => return Err(Errno::EPERM.into()),
            (Zone::Device, Access::Read) => return Ok(()),
            (Zone::Proc, Access::Read) => {
                return procfs::check(path, access, caller).map_err(barred);
            }
            _ => self.check_object(zone, path, stat, access)?,
        }
        if access == Access::Write {
            self.note_changed(path, zone);
        }
        Ok(())
    }

    /// Refuses what an allowed name cannot show: a device, a secret's second name, a file private to root.
    pub(super) fn check_object(
        &self,
        zone: Zone,
        path: &Path,
        stat: &FileStat,
        access: Access,
    ) -> Result<(), Fault> {
        let bar = self.object_bar(zone, path, stat, access);
        bar.map_or(Ok(()), |bar| Err(bar.at(path, access)))
    }

    pub(super) fn object_bar(
        &self,
        zone: Zone,
        path: &Path,
        stat: &FileStat,
        access: Access,
    ) -> Option<Bar> {
        let bar = match Kind::of(stat) {
            Kind::Device => DEVICE,
            Kind::File if zone == Zone::System && is_private_setting(path, stat) => NOT_PUBLIC,
            Kind::File if zone == Zone::Granted && stat.st_nlink > 1 => {
                Bar::Protected(self.hard_link_guard(path, stat, access)?)
            }
            _ => return None,
        };
        (!self.grant.names(path, path, access)).then_some(bar)
    }
}

/// Running as root must not open what the system keeps from ordinary users in `/etc`.
fn is_private_setting(path: &Path, stat: &FileStat) -> bool {
    !sys::mode_of(stat).contains(Mode::S_IROTH) && within(path, Path::new("/etc"))
}

pub(super) fn check_terminal(
    path: &Path,
    stat: &FileStat,
    access: Access,
    caller: Option<&dyn Caller>,
) -> Result<(), Fault> {
    let is_own = caller.is_some_and(|caller| caller.owns_terminal(stat));
    if is_own {
        Ok(())
    } else {
        Err(OUTSIDE.at(path, access))
    }
}
