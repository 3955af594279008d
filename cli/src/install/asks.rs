//! The `ask` rules that keep Claude Code from looking into a secret before the hook has run.
//!
//! Claude Code checks a call's input against the file first. So `Workflow` quotes a line of it, and
//! `Edit` tells whether a guess is in it, unless reading that file would need a question. No question
//! is ever put for a secret, since the hook denies the `Read`.

use std::path::Path;

use anyhow::Result;
use toolgate_engine::Judge;
use toolgate_policy::Access;
use toolgate_policy::grant::protected::{ANYWHERE, ENV_SAMPLES, IN_ETC, IN_HOME};
use toolgate_policy::grant::{PathPattern, Places, Ruling};

use crate::hook::search::{self, ReadFilter};

/// The rules for all that the policy hides. Those `for_user` hold in any workspace.
pub fn rules(judge: &Judge, for_user: bool) -> Result<Vec<String>> {
    let policy = judge.policy();
    let (grant, places) = (policy.readonly(), policy.places());
    // Only a relative pattern can have exceptions, and they come before what they must not undo.
    let mut patterns = [".env.*", ".env-*", ".env_*", ".env~"]
        .map(String::from)
        .to_vec();
    let samples = |word| [format!("!.env*.{word}"), format!("!.env?{word}")];
    patterns.extend(ENV_SAMPLES.iter().flat_map(samples));
    patterns.extend(["//**/.env", "//**/.env*.local", "//etc/ssh/*_key"].map(String::from));
    for (start, table) in [("//**", ANYWHERE), ("~", IN_HOME), ("//etc", IN_ETC)] {
        let hidden = table.iter().filter(|group| group.from == Access::Read);
        let paths = hidden.flat_map(|group| group.paths);
        patterns.extend(paths.map(|path| format!("{start}/{path}")));
    }

    // To Claude Code `./` is where it was started, which may be a subfolder.
    let spell = |path: &Path| match path.strip_prefix(&places.workspace) {
        Ok(inside) if for_user && places.workspace != places.home => {
            format!("//**/{}", literally(inside))
        }
        _ => format!("/{}", literally(path)),
    };
    let own = &grant.denials.own;
    patterns.extend(own.secret.iter().map(|path| spell(path)));
    patterns.extend(own.logs.iter().map(|log| spell(log) + "*"));
    for denied in grant.denials.read.iter().flat_map(|it| &it.patterns) {
        for root in denied.roots() {
            let root = spell(root);
            let ends = alternatives(&wildcards(denied, places));
            let root = root.strip_suffix('/').unwrap_or(&root);
            patterns.extend(ends.iter().map(|end| format!("{root}{end}")));
        }
    }

    // A link to a secret, or settings with a token in them, can be told only by looking.
    if !for_user && places.workspace != places.home {
        let filter = ReadFilter {
            sandbox: judge.reader(),
            withheld: policy.withheld("Read", &places.workspace),
        };
        let walk = ignore::WalkBuilder::new(&places.workspace);
        let mut found = search::hidden_under(&places.workspace, walk, &filter)?;
        found.retain(|path| grant.path(path, Access::Read) == Ruling::Granted);
        patterns.extend(found.iter().map(|path| spell(path)));
    }
    Ok(patterns.iter().map(|it| format!("Read({it})")).collect())
}

/// A path as a pattern of git's, which Claude Code's are.
fn literally(path: &Path) -> String {
    let mut pattern = String::new();
    for next in path.to_string_lossy().chars() {
        pattern.extend(r"\*?[]".contains(next).then_some('\\'));
        pattern.push(next);
    }
    pattern
}

/// The names of a pattern from the first that has a wildcard, each after a slash.
fn wildcards(pattern: &PathPattern, places: &Places) -> String {
    let is_fixed = |name: &&str| {
        PathPattern::parse(&format!("/{name}"), places).is_ok_and(|it| it.literal().is_some())
    };
    let text = pattern.to_string();
    let names = text.split('/').skip_while(is_fixed);
    let names = names.filter(|name| !matches!(*name, "" | "."));
    names.flat_map(|name| ["/", name]).collect()
}

/// Writes out each `{a,b}`, which git's patterns lack.
fn alternatives(glob: &str) -> Vec<String> {
    let braces = glob.split_once('}').and_then(|(start, after)| {
        let (before, list) = start.rsplit_once('{')?;
        (!before.ends_with('\\')).then_some((before, list, after))
    });
    let Some((before, list, after)) = braces else {
        return vec![glob.to_owned()];
    };
    let each = |choice| alternatives(&format!("{before}{choice}{after}"));
    list.split(',').flat_map(each).collect()
}
