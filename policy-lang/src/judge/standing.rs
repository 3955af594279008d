//! `grant` statements, which approve in advance the paths and hosts that a call could ask for.

use std::path::Path;
use std::sync::Arc;

use crate::call::Permissions;
use crate::grant::{Access, Base, Grant, PathPattern, Ruling, resolve};
use crate::host::HostPattern;
use crate::policy::Policy;

impl Policy {
    /// The sandbox of a trial: `readonly`, and what `grant read` gives.
    pub fn trial(&self) -> Arc<Grant> {
        self.with_standing(self.readonly())
    }

    /// Widens `grant` by the policy's `grant` statements, if they cover all of `wanted`.
    pub fn standing_grant(
        &self,
        grant: &Arc<Grant>,
        wanted: &Permissions,
        cwd: &Path,
    ) -> Option<Arc<Grant>> {
        let standing = &self.compiled.rules.standing;
        let wider = self.widened(Arc::clone(grant), true);
        let has_path = |text: &String, access| {
            let path = resolve(&self.places().anchor(text.as_ref(), cwd));
            let read = standing.read.iter().filter(|_| access == Access::Read);
            let gives = |pattern: &PathPattern| pattern.matches(&path);
            read.chain(&standing.write).any(gives) && wider.path(&path, access) == Ruling::Granted
        };
        let has_host = |text: &String| {
            let mut given = standing.net.iter().filter(|it| wider.net.contains(it));
            HostPattern::parse(text).is_ok_and(|host| given.any(|it| it.includes(&host)))
        };
        let is_given = !wanted.sign
            && wanted.paths().all(|(text, access)| has_path(text, access))
            && wanted.net.iter().all(has_host)
            && self.decide_grant(grant, wanted, cwd).decision != crate::Decision::Deny;
        is_given.then_some(wider)
    }

    /// Widens `grant` by the policy's `grant` statements. A `readonly` sandbox gains only paths to read.
    pub fn with_standing(&self, grant: Arc<Grant>) -> Arc<Grant> {
        let writes = grant.base == Base::Workspace;
        self.widened(grant, writes)
    }

    fn widened(&self, mut grant: Arc<Grant>, writes: bool) -> Arc<Grant> {
        let standing = &self.compiled.rules.standing;
        if self.is_read_only()
            || (standing.read.is_empty() && standing.write.is_empty() && standing.net.is_empty())
        {
            return grant;
        }
        // A `grant net` was approved for ordinary calls, so a call that holds credentials does not get it.
        let holds_credentials = grant.holds_credentials();
        let wider = Arc::make_mut(&mut grant);
        wider.read.extend_from_slice(&standing.read);
        if writes {
            wider.write.extend_from_slice(&standing.write);
        } else {
            wider.read.extend_from_slice(&standing.write);
        }
        if writes && !holds_credentials {
            wider.net.extend_from_slice(&standing.net);
        }
        grant
    }
}
