//! The `sandbox` settings, and `additionalDirectories`.

use serde_json::Value;

use super::{ImportError, Importer, Outcome, host_rule, paths, strings};
use crate::decision::Decision;
use crate::host::HostPattern;
use crate::syntax::quote_string;

const GRANTS: [(&str, &str); 6] = [
    ("sandbox.filesystem.allowRead", "read"),
    ("sandbox.filesystem.allowWrite", "write"),
    ("permissions.additionalDirectories", "write"),
    ("sandbox.network.allowedDomains", "net"),
    ("sandbox.network.allow", "net"),
    ("sandbox.network.allowUnixSockets", "socket"),
];

const DENIALS: [(&str, &str); 5] = [
    ("sandbox.filesystem.denyRead", "read"),
    ("sandbox.filesystem.deny", "read"),
    ("sandbox.filesystem.denyWrite", "write"),
    ("sandbox.network.deniedDomains", "net"),
    ("sandbox.network.deny", "net"),
];

#[rustfmt::skip]
const LEFT_OUT: [(&str, Decision, &str); 4] = [
    ("sandbox.excludedCommands", Decision::Allow, "leaving the sandbox is a permission of its own; see `allow unsandboxed`"),
    ("sandbox.filesystem.allow", Decision::Allow, "it does not say whether to read or to write; add it to a sandbox"),
    ("sandbox.filesystem.ask", Decision::Ask, "toolgate asks about any path outside a sandbox, and none inside"),
    ("sandbox.network.ask", Decision::Ask, "toolgate asks about any host outside a sandbox, and none inside"),
];

impl Importer<'_> {
    pub(super) fn sandbox(&mut self, settings: &Value) -> Result<(), ImportError> {
        let flag = |name: &str| settings.get("sandbox")?.get(name)?.as_bool();
        if !self.options.restrictions_only {
            self.grants(settings)?;
            if flag("enabled") == Some(true) && flag("autoAllowBashIfSandboxed") != Some(false) {
                let rule = Outcome::Same("Bash".into());
                self.record(Decision::Allow, "Bash", "autoAllowBashIfSandboxed", rule);
            }
        }
        if flag("allowUnsandboxedCommands") == Some(false) {
            self.line("deny  unsandboxed");
        }
        let readable = strings(settings, "sandbox.filesystem.allowRead")?;
        for (key, resource) in DENIALS {
            for entry in strings(settings, key)? {
                let rule = denial(resource, entry, &readable);
                self.record(Decision::Deny, key, entry, rule);
            }
        }
        for (key, decision, why) in LEFT_OUT {
            if self.wants(decision) {
                for entry in strings(settings, key)? {
                    self.record(decision, key, entry, Outcome::Dropped(why));
                }
            }
        }
        Ok(())
    }

    fn grants(&mut self, settings: &Value) -> Result<(), ImportError> {
        let mut grants = String::new();
        for (key, grant) in GRANTS {
            for entry in strings(settings, key)? {
                let value = if grant == "net" {
                    HostPattern::parse(entry).ok().map(|_| entry.to_owned())
                } else {
                    paths::from_setting(entry)
                };
                let Some(value) = value else {
                    let outcome = Outcome::Dropped("toolgate cannot match it");
                    self.record(Decision::Allow, key, entry, outcome);
                    continue;
                };
                grants += &format!("    {grant:6} {}\n", quote_string(&value));
            }
        }
        if !grants.is_empty() {
            let block = format!("\nsandbox imported from workspace {{\n{grants}}}\n");
            self.line(&block);
            self.bash_sandbox = " in imported";
        }
        Ok(())
    }
}

/// Claude Code's `allowRead` reopens parts of a `denyRead`.
fn denial(resource: &str, entry: &str, readable: &[&str]) -> Outcome {
    if resource == "net" {
        return host_rule(resource, entry, false);
    }
    let Some(path) = paths::from_setting(entry) else {
        return Outcome::Dropped("it is not a path that toolgate can match");
    };
    let reopens = |inner: &String| {
        resource == "read" && !path.contains('*') && paths::is_inside(inner, &path)
    };
    let readable = readable.iter().filter_map(|it| paths::from_setting(it));
    let except: Vec<_> = readable
        .filter(reopens)
        .map(|it| quote_string(&it))
        .collect();
    let mut rule = format!("{resource} {}", quote_string(&path));
    if !except.is_empty() {
        rule += &format!(" except {}", except.join(", "));
    }
    Outcome::Same(rule)
}
