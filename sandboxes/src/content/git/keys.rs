//! The git settings that a command may change. Any other might start a program, now or in a later git.
//!
//! git passes many values to other git commands as arguments, and copies some into a rebase's todo
//! list. So each key is listed with the shape that its value must have, and no shape lets a value,
//! or a subsection's name, be taken for an option or start a line.

use toolgate_policy::grant::name_matches;

use super::config::{Item, is_name_byte};

/// What a setting's value may be.
#[derive(Clone, Copy)]
enum Shape {
    /// A boolean, a number or a keyword.
    Word,
    /// A remote, a ref, a refspec or a relative path.
    Name,
    /// One line of text, which git only compares, stores or displays.
    Text,
    /// A remote's name, a path, or a URL that git handles itself.
    Location,
    /// A command that only shows or stages, with options that name no file or program.
    Alias,
    OneOf(&'static [&'static str]),
}

/// Keys in lower case. `*` stands for a subsection, or for a name that the user chooses.
#[rustfmt::skip]
const HARMLESS: &[(Shape, &[&str])] = &[
    (Shape::Word, &[
        "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.symlinks",
        "core.ignorecase", "core.precomposeunicode", "core.autocrlf", "core.safecrlf", "core.eol", "core.quotepath",
        "core.abbrev", "core.compression", "core.sparsecheckout", "core.sparsecheckoutcone", "core.untrackedcache",
        "core.preloadindex", "core.splitindex", "core.commitgraph", "core.multipackindex", "core.trustctime",
        "core.checkstat", "core.longpaths", "core.fsyncmethod", "core.fsyncobjectfiles", "core.bigfilethreshold",
        "extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig",
        "extensions.relativeworktrees", "extensions.preciousobjects",
        "advice.*", "user.useconfigonly", "feature.manyfiles", "index.version", "index.sparse", "index.threads",
        "index.skiphash", "pack.threads", "pack.window", "pack.depth", "pack.compression", "repack.writebitmaps",
        "gc.auto", "gc.autodetach", "gc.autopacklimit", "gc.writecommitgraph", "maintenance.auto", "maintenance.autodetach",
        "branch.autosetupmerge", "branch.autosetuprebase", "branch.*.rebase",
        "status.short", "status.branch", "status.showuntrackedfiles", "status.showstash", "status.relativepaths",
        "status.renames", "status.aheadbehind", "log.abbrevcommit", "log.decorate", "log.follow", "log.mailmap",
        "log.showroot", "grep.linenumber", "grep.patterntype", "blame.showemail", "stash.showpatch", "stash.showstat",
        "rerere.enabled", "rerere.autoupdate", "rebase.autosquash", "rebase.autostash", "rebase.updaterefs",
        "rebase.stat", "rebase.forkpoint", "rebase.abbreviatecommands", "rebase.missingcommitscheck",
        "apply.whitespace", "apply.ignorewhitespace", "am.keepcr", "am.threeway", "checkout.guess", "checkout.workers",
        "clean.requireforce", "worktree.guessremote", "worktree.userelativepaths",
        "commit.gpgsign", "commit.verbose", "commit.cleanup", "tag.gpgsign",
        "fetch.prune", "fetch.prunetags", "fetch.parallel", "fetch.recursesubmodules", "fetch.writecommitgraph",
        "pull.rebase", "pull.ff", "pull.autostash", "push.default", "push.autosetupremote", "push.followtags",
        "push.recursesubmodules", "receive.denycurrentbranch", "receive.denynonfastforwards", "receive.denydeletes",
        "merge.ff", "merge.conflictstyle", "merge.log", "merge.renames", "merge.renamelimit", "merge.autostash",
        "diff.algorithm", "diff.renames", "diff.renamelimit", "diff.context", "diff.colormoved", "diff.noprefix",
        "diff.mnemonicprefix", "diff.submodule", "diff.ignoresubmodules",
        "remote.*.mirror", "remote.*.prune", "remote.*.prunetags", "remote.*.promisor", "remote.*.skipfetchall",
        "remote.*.followremotehead",
        "submodule.recurse", "submodule.fetchjobs", "submodule.*.active", "submodule.*.ignore", "submodule.*.shallow",
        "submodule.*.fetchrecursesubmodules",
        "http.postbuffer", "protocol.version", "lfs.repositoryformatversion", "lfs.*.access",
    ]),
    (Shape::Name, &[
        "init.defaultbranch", "checkout.defaultremote", "extensions.partialclone", "http.version",
        "core.excludesfile", "core.attributesfile", "blame.ignorerevsfile",
        "branch.*.merge", "remote.*.fetch", "remote.*.push", "remote.*.partialclonefilter",
        "submodule.active", "submodule.*.branch",
    ]),
    (Shape::Text, &[
        "user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
        "color.*", "column.*", "core.whitespace", "core.fsync", "log.date", "blame.date", "branch.sort", "tag.sort",
        "versionsort.suffix", "diff.colormovedws", "branch.*.description", "url.*.insteadof", "url.*.pushinsteadof",
        // Other tools' notes, which git never reads.
        "branch.*.vscode-*", "branch.*.gh-*", "branch.*.github-*", "branch.*.gk-*", "remote.*.gh-resolved",
    ]),
    (Shape::Location, &[
        "remote.*.url", "remote.*.pushurl", "remote.pushdefault", "submodule.*.url", "branch.*.remote", "branch.*.pushremote",
    ]),
    (Shape::Alias, &["alias.*"]),
    (Shape::OneOf(&["checkout", "rebase", "merge", "none"]), &["submodule.*.update"]),
    (Shape::OneOf(&["--tags", "--no-tags"]), &["remote.*.tagopt"]),
    // Any other value could let every user of the machine write hooks.
    (Shape::OneOf(&["0", "1", "false", "true", "umask", "group"]), &["core.sharedrepository"]),
    // These settings could put new steps in a rebase's todo list, by starting its lines or recoding its
    // subjects.
    (Shape::OneOf(&["#", ";", "auto"]), &["core.commentchar"]),
    (Shape::OneOf(&["utf-8", "UTF-8", "utf8"]), &["i18n.commitencoding", "i18n.logoutputencoding"]),
];

const SCHEMES: &[&str] = &["https", "http", "ssh", "git", "file", "git+ssh"];

#[rustfmt::skip]
const ALIAS_COMMANDS: &[&str] = &["status", "log", "show", "diff", "add", "commit", "branch", "checkout", "switch", "restore"];
#[rustfmt::skip]
const ALIAS_OPTIONS: &[&str] = &[
    "-s", "-b", "-sb", "-v", "-vv", "-a", "-A", "-p", "-m", "-1", "--oneline", "--graph", "--decorate", "--all", "--stat",
    "--short", "--cached", "--staged", "--amend", "--no-edit", "--name-only", "--name-status", "HEAD",
];

/// Whether this setting cannot make git start a program.
pub fn is_harmless(item: &Item) -> bool {
    let (key, value) = (item.key_text(), item.value_text());
    let Some((section, rest)) = key.split_once('.') else {
        return false;
    };
    // The subsection is taken out, or a `*` could match the rest of another key inside its name.
    let general = match rest.rsplit_once('.') {
        Some((subsection, _)) if !is_plain_subsection(section, subsection) => return false,
        Some((_, name)) => format!("{section}.*.{name}"),
        None => format!("{section}.{rest}"),
    };
    let lists = |patterns: &[&str]| patterns.iter().any(|it| name_matches(it, &general));
    HARMLESS
        .iter()
        .any(|(shape, keys)| lists(keys) && shape.fits(&value))
}

fn is_plain_subsection(section: &str, name: &str) -> bool {
    match section {
        // A partial prefix, such as `ext:`, could be completed by the rest of the URL that it rewrites.
        "url" => is_plain_location(name) && name.contains(['/', '@']) && !name.ends_with(":/"),
        // git uses the name of a remote that has no URL as its URL.
        "remote" | "lfs" => is_plain_location(name),
        _ => Shape::Name.fits(name),
    }
}

impl Shape {
    fn fits(self, value: &str) -> bool {
        let is_line = !value.contains(char::is_control);
        match self {
            Self::Word => {
                let is_word = value.bytes().all(is_name_byte);
                is_word && (!value.starts_with('-') || value.parse::<i64>().is_ok())
            }
            Self::Name => is_line && !value.starts_with(['-', '/', '~']) && !value.contains(".."),
            Self::Text => is_line,
            Self::Location => is_plain_location(value),
            Self::Alias => {
                let mut words = value.split_ascii_whitespace();
                words.next().is_some_and(|it| ALIAS_COMMANDS.contains(&it))
                    && words.all(|word| ALIAS_OPTIONS.contains(&word))
            }
            Self::OneOf(values) => values.contains(&value),
        }
    }
}

/// `ext::` runs a command, and any other `name::` or unknown scheme runs `git-remote-name`.
fn is_plain_location(location: &str) -> bool {
    let is_scheme_char = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    let rest = location.trim_start_matches(is_scheme_char);
    let scheme = location.split_at(location.len() - rest.len()).0;
    let is_helper =
        rest.starts_with("::") || (rest.starts_with("://") && !SCHEMES.contains(&scheme));
    // ssh takes a host that starts with `-` for an option, and puts its name into `ProxyCommand`.
    let reaches_ssh =
        location.contains("://-") || location.contains(['`', '$', ';', '|', '&', '<', '>']);
    !is_helper && !reaches_ssh && !location.starts_with('-') && !location.contains(char::is_control)
}
