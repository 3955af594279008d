//! Terminals: the one that a command gets, and the user's, which it never holds.
//!
//! ```text
//! user's terminal ── keys ──────────────▶ Pty ──▶ command
//!                 ◀─ Console ◀─ Filter ◀─     ◀──
//! ```
//!
//! The [`Console`] stands between the two. It passes on only the output that draws, and takes the
//! screen and the keyboard away from the command for as long as the user is being asked something.

mod console;
mod filter;
mod keyboard;
mod prompts;
mod pty;

pub(crate) use self::console::Console;
pub(crate) use self::prompts::Interrupting;
pub use self::prompts::prompt_mark_file;
pub(crate) use self::pty::Pty;

/// A script for an interactive bash, which runs its arguments in a second bash with job control.
///
/// The kernel ignores Ctrl-Z for an orphaned process group, so a command needs a parent in its own
/// session. This parent runs in the sandbox and is trusted with nothing. When its job stops, it prints
/// an escape sequence that the filter reports, and then waits for a NUL.
pub(crate) const JOB_CONTROL: &str = r#"trap 'exit 130' INT; exec 3>&2 2>/dev/null
resume() { [[ $(jobs -s) ]] || exit $1; read -rsd '' -p $'\e]7471\a' 2>&0; fg >/dev/null; resume $?; }
(exec -a bash "$BASH" "$@" 2>&3 3>&-); resume $?"#;
