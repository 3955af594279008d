//! Landlock: what holds even if the supervisor judges wrongly.
//!
//! There are two layers. The supervisor's thread enters the first, which admits only the grant's
//! trees, and the command inherits it. The command adds a second, which admits no change, no
//! connection and no signal out, since the supervisor does all of those for it. Being nested, the
//! command's domain also keeps it from tracing the supervisor or the reaper.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fstat};
use toolgate_policy::Access;

/// What the supervisor needs for itself: to look at the command, and to make its terminals.
const SUPERVISOR_ROOTS: [(&str, Access); 3] = [
    ("/proc", Access::Read),
    ("/dev/ptmx", Access::Write),
    ("/dev/pts", Access::Write),
];

const DEVICE_NODES: BitFlags<AccessFs> = make_bitflags!(AccessFs::{MakeChar | MakeBlock});

/// The rights that this ABI has over paths. Sockets are judged one by one, wherever they are.
fn path_rights(abi: ABI) -> BitFlags<AccessFs> {
    AccessFs::from_all(abi) & !AccessFs::ResolveUnix
}

/// A ruleset that fails closed if the kernel lacks a right. The crate's default would quietly enforce less.
fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Confines the calling thread, and all that it starts, to `roots`.
pub fn enter(abi: u8, roots: &[(PathBuf, Access)]) -> Result<(), RulesetError> {
    let abi = ABI::from(i32::from(abi));
    let handled = path_rights(abi);
    let mut ruleset = strict().handle_access(handled)?.create()?;
    let roots = roots.iter().map(|(path, access)| (path.as_path(), *access));
    let own = SUPERVISOR_ROOTS.map(|(path, access)| (Path::new(path), access));
    for (path, access) in roots.chain(own) {
        let rights = match access {
            Access::Read => AccessFs::from_read(abi),
            Access::Write => handled & !DEVICE_NODES,
        };
        let pin = open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());
        ruleset = admit(ruleset, abi, pin, rights)?;
    }
    ruleset.restrict_self().map(drop)
}

/// The command's own layer.
pub fn inner_layer(abi: u8) -> Result<Option<OwnedFd>, RulesetError> {
    let abi = ABI::from(i32::from(abi));
    // Truncation is left to the first layer. At each open, Landlock walks up to `/` in search of
    // that right unless a rule grants it sooner, and this layer has no rules.
    let changing = AccessFs::from_write(abi) & !AccessFs::Truncate;
    let mut ruleset = strict().handle_access(changing)?;
    if !AccessNet::from_all(abi).is_empty() {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
    }
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    Ok(ruleset.create()?.into())
}

/// Adds a rule for an `O_PATH` descriptor. A path that could not be opened gets no rule, and so stays denied.
fn admit(
    ruleset: RulesetCreated,
    abi: ABI,
    pin: nix::Result<OwnedFd>,
    mut rights: BitFlags<AccessFs>,
) -> Result<RulesetCreated, RulesetError> {
    let Ok(pin) = pin else { return Ok(ruleset) };
    if !fstat(&pin).is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFDIR) {
        rights &= AccessFs::from_file(abi);
    }
    if rights.is_empty() {
        Ok(ruleset)
    } else {
        ruleset.add_rule(PathBeneath::new(pin, rights))
    }
}
