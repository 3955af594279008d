//! The git settings that a command may change. Any other might start a program, now or in a later git.

use std::borrow::Cow;

use toolgate_policy::grant::name_matches;

use super::config::Item;

/// Harmless whatever their value, in lower case.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.symlinks",
    "core.ignorecase", "core.precomposeunicode", "core.autocrlf", "core.safecrlf", "core.eol", "core.quotepath",
    "core.abbrev", "core.whitespace", "core.commentchar", "core.compression", "core.sparsecheckout*",
    "core.untrackedcache", "core.preloadindex", "core.splitindex", "core.commitgraph", "core.multipackindex",
    "core.trustctime", "core.checkstat", "core.longpaths", "core.fsync*", "core.sharedrepository",
    "core.excludesfile", "core.attributesfile", "core.bigfilethreshold",
    "extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig", "extensions.partialclone",
    "extensions.relativeworktrees", "extensions.preciousobjects",
    "user.*", "author.*", "committer.*", "advice.*", "color.*", "column.*", "branch.*", "status.*", "log.*",
    "pretty.*", "i18n.*", "index.*", "pack.*", "repack.*", "feature.*", "rerere.*", "rebase.*", "stash.*", "grep.*",
    "blame.*", "apply.*", "am.*", "checkout.*", "clean.*", "worktree.*", "notes.*", "gc.*", "versionsort.*",
    "commit.gpgsign", "commit.verbose", "commit.cleanup", "commit.template", "tag.gpgsign", "tag.sort",
    "init.defaultbranch", "maintenance.auto", "maintenance.autodetach", "help.autocorrect",
    "fetch.prune", "fetch.prunetags", "fetch.parallel", "fetch.recursesubmodules", "fetch.writecommitgraph",
    "pull.rebase", "pull.ff", "pull.autostash", "push.default", "push.autosetupremote", "push.followtags",
    "push.recursesubmodules", "receive.denycurrentbranch", "receive.denynonfastforwards", "receive.denydeletes",
    "merge.ff", "merge.conflictstyle", "merge.log", "merge.renames", "merge.renamelimit", "merge.autostash",
    "diff.algorithm", "diff.renames", "diff.renamelimit", "diff.context", "diff.colormoved*", "diff.noprefix",
    "diff.mnemonicprefix", "diff.submodule", "diff.ignoresubmodules",
    "remote.*.fetch", "remote.*.push", "remote.*.tagopt", "remote.*.mirror", "remote.*.prune", "remote.*.prunetags",
    "remote.*.promisor", "remote.*.partialclonefilter", "remote.*.skipfetchall", "remote.*.followremotehead",
    "remote.*.gh-resolved", "remotes.*",
    "submodule.active", "submodule.recurse", "submodule.fetchjobs", "submodule.*.active", "submodule.*.branch",
    "submodule.*.ignore", "submodule.*.shallow", "submodule.*.fetchrecursesubmodules",
    "http.postbuffer", "http.version", "protocol.version", "lfs.repositoryformatversion", "lfs.*.access",
];

/// What the wildcards above would let through by mistake.
const EXCEPTIONS: &[&str] = &[
    "branch.*.mergeoptions",
    "gc.recentobjectshook",
    "gc.repackfilterto",
];

/// Harmless if they hold a remote's name, a path, or a URL that git handles itself.
#[rustfmt::skip]
const LOCATIONS: &[&str] = &[
    "remote.*.url", "remote.*.pushurl", "remote.pushdefault", "submodule.*.url", "branch.*.remote", "branch.*.pushremote",
];

const SCHEMES: &[&str] = &["https", "http", "ssh", "git", "file", "git+ssh"];

/// What an alias may stand for, with options that name no file or program.
const PLAIN_COMMANDS: &[&str] = &[
    "status", "log", "show", "diff", "add", "commit", "branch", "checkout", "switch", "restore",
];

impl Item {
    pub(super) fn key_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.key)
    }

    pub(super) fn value_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default())
    }

    /// Whether this setting cannot make git start a program.
    pub(super) fn is_harmless(&self) -> bool {
        let (key, value) = (self.key_text(), self.value_text());
        let is = |pattern: &str| name_matches(pattern, &key);
        let is_among = |patterns: &[&str]| patterns.iter().any(|pattern| is(pattern));
        if is_among(LOCATIONS) {
            is_plain_location(&value)
        } else if is("url.*.insteadof") || is("url.*.pushinsteadof") {
            // Half a prefix, such as `ext:`, would be completed by the URL that it is put before.
            key.strip_prefix("url.")
                .and_then(|rest| rest.rsplit_once('.'))
                .is_some_and(|(base, _)| {
                    is_plain_location(base) && base.contains(['/', '@']) && !base.ends_with(":/")
                })
        } else if is("submodule.*.update") {
            ["checkout", "rebase", "merge", "none"].contains(&&*value)
        } else if is("alias.*") {
            is_plain_alias(&value)
        } else {
            is_among(HARMLESS) && !is_among(EXCEPTIONS)
        }
    }
}

/// `ext::` runs a command, and any other `name::` or unknown scheme runs `git-remote-name`.
fn is_plain_location(location: &str) -> bool {
    let is_scheme_char = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    let (scheme, rest) = location.split_at(
        location
            .find(|c| !is_scheme_char(c))
            .unwrap_or(location.len()),
    );
    let is_helper =
        rest.starts_with("::") || (rest.starts_with("://") && !SCHEMES.contains(&scheme));
    !is_helper
        && !location.starts_with('-')
        && !location.contains("://-")
        && !location.contains(char::is_control)
}

fn is_plain_alias(expansion: &str) -> bool {
    let mut words = expansion.split_ascii_whitespace();
    let is_plain = |word: &str| {
        !word.starts_with("--ou") && !word.starts_with("--ext") && !word.contains(['"', '\'', '\\'])
    };
    words
        .next()
        .is_some_and(|command| PLAIN_COMMANDS.contains(&command))
        && words.all(is_plain)
}
