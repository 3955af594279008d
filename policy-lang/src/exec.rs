//! `deny exec` rules, as a sandbox consults them when a program starts.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use crate::decision::Rule;

/// A policy's `deny exec` rules.
#[derive(Clone, Debug, Default)]
pub struct ExecRules(pub(crate) Option<Arc<dyn ExecMatcher>>);

/// Lets a grant carry these rules without depending on the shell reader, which depends on grants.
pub(crate) trait ExecMatcher: Debug + Send + Sync {
    fn denial(&self, argv: &mut dyn Iterator<Item = &str>) -> Option<&Rule>;
}

impl ExecRules {
    /// Whether there are none, so that arguments need not be read.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The rule that forbids starting `program` with `argv`, whose first item is the name it is given.
    ///
    /// Both the path and `argv[0]` are matched. Nobody can be asked during an `execve`, so a rule
    /// that only may match forbids too.
    pub fn denial(&self, program: &Path, argv: &[String]) -> Option<&Rule> {
        let (matcher, path) = (self.0.as_ref()?, program.to_string_lossy());
        let argv = || argv.iter().map(String::as_str);
        let by_path = matcher.denial(&mut [&*path].into_iter().chain(argv().skip(1)));
        by_path.or_else(|| argv().next().and_then(|_| matcher.denial(&mut argv())))
    }
}
