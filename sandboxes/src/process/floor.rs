//! Landlock: what holds even if the supervisor judges wrongly.
//!
//! There are two layers. The supervisor's thread enters the first, which admits only the grant's
//! trees, and the command inherits it. The command adds a second, which admits no change, no
//! connection and no signal out, since the supervisor does all of those for it. Being nested, the
//! command's domain also keeps it from tracing the supervisor or the keeper.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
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

/// A ruleset that fails, where the crate's default would quietly enforce less.
fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Confines the calling thread, and all that it starts, to `roots`.
pub fn enter(abi: u8, roots: &[(PathBuf, Access)]) -> Result<(), RulesetError> {
    let abi = ABI::from(i32::from(abi));
    let mut ruleset = strict().handle_access(path_rights(abi))?.create()?;
    let roots = roots.iter().map(|(path, access)| (path.as_path(), *access));
    let own = SUPERVISOR_ROOTS.map(|(path, access)| (Path::new(path), access));
    for (path, access) in roots.chain(own) {
        let rights = match access {
            Access::Read => AccessFs::from_read(abi),
            Access::Write => path_rights(abi) & !DEVICE_NODES,
        };
        ruleset = admit(ruleset, abi, path, rights)?;
    }
    ruleset.restrict_self().map(drop)
}

/// The command's own layer.
pub fn inner_layer(abi: u8) -> Result<Option<OwnedFd>, RulesetError> {
    let abi = ABI::from(i32::from(abi));
    let mut ruleset = strict().handle_access(AccessFs::from_write(abi))?;
    if !AccessNet::from_all(abi).is_empty() {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
    }
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    Ok(ruleset.create()?.into())
}

/// Adds a rule for `path`. One that cannot be reached gets none, and so stays closed.
fn admit(
    ruleset: RulesetCreated,
    abi: ABI,
    path: &Path,
    rights: BitFlags<AccessFs>,
) -> Result<RulesetCreated, RulesetError> {
    let pin = |flags| {
        open(
            path,
            OFlag::O_PATH | OFlag::O_CLOEXEC | flags,
            Mode::empty(),
        )
    };
    let rule = match pin(OFlag::O_DIRECTORY) {
        Err(nix::Error::ENOTDIR) => {
            pin(OFlag::empty()).map(|file| (file, rights & AccessFs::from_file(abi)))
        }
        pinned => pinned.map(|directory| (directory, rights)),
    };
    match rule {
        Ok((pinned, rights)) => ruleset.add_rule(PathBeneath::new(pinned, rights)),
        Err(_) => Ok(ruleset),
    }
}
