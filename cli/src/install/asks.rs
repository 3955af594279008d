//! The `ask` rules that keep Claude Code from looking into a secret before the hook has run.
//!
//! Claude Code checks a call's input against the file first. So `Workflow` quotes a line of it, and
//! `Edit` tells whether a guess is in it, unless reading that file would need a question. No question
//! is ever put for a secret, since the hook denies the `Read`.

use std::path::Path;

use anyhow::Result;
use toolgate_engine::Judge;
use toolgate_policy::Access;
use toolgate_policy::grant::Ruling;
use toolgate_policy::grant::protected::{
    ANYWHERE, ENV_NAMES, ENV_PRIVATE_WORDS, ENV_SAMPLES, IN_ETC, IN_HOME, env_stem,
};

use crate::hook::rules::own_asks;
use crate::hook::search::{self, ReadFilter};

/// The rules for all that the policy hides. Those `for_user` hold in any workspace.
pub fn rules(judge: &Judge, for_user: bool) -> Result<Vec<String>> {
    let policy = judge.policy();
    let (grant, places) = (policy.readonly(), policy.places());
    // Only a relative pattern can have exceptions, and they come before what they must not undo.
    let private = ENV_PRIVATE_WORDS.iter().map(|word| format!("*{word}*.env"));
    let mut patterns = Vec::from_iter(private);
    patterns.extend(ENV_SAMPLES.iter().map(|word| format!("!*?{word}.env")));
    for name in ENV_NAMES {
        patterns.extend([".*", "-*", "_*", "~"].map(|end| format!("{name}{end}")));
        let samples = |word| [format!("!{name}*.{word}"), format!("!{name}?{word}")];
        patterns.extend(ENV_SAMPLES.iter().flat_map(samples));
    }
    patterns.extend(ENV_NAMES.iter().map(|name| format!("//**/{name}")));
    patterns.extend(["//**/.env*.local", "//etc/ssh/*_key"].map(String::from));
    for (start, table) in [("//**", ANYWHERE), ("~", IN_HOME), ("//etc", IN_ETC)] {
        let hidden = table.iter().filter(|group| group.from == Access::Read);
        let paths = hidden.flat_map(|group| group.paths);
        patterns.extend(paths.map(|path| format!("{start}/{path}")));
    }

    let spell = |path: &Path| own_asks::spell(path, places, for_user);
    let own = &grant.denials.own;
    patterns.extend(own.secret.iter().map(|path| spell(path)));
    patterns.extend(own.logs.iter().map(|log| spell(log) + "*"));
    for denied in grant.denials.read.iter().flat_map(|it| &it.patterns) {
        patterns.extend(own_asks::patterns_for(denied, places, for_user));
    }

    // A link to a secret, or settings or an `app.env` with a token in them, can be told only by looking.
    if !for_user && places.workspace != places.home {
        let filter = ReadFilter {
            sandbox: judge.reader(),
            withheld: policy.withheld("Read", &places.workspace),
        };
        let walk = ignore::WalkBuilder::new(&places.workspace);
        let mut found = search::hidden_under(&places.workspace, walk, &filter)?;
        found.retain(|path| {
            grant.path(path, Access::Read) == Ruling::Granted
                || env_stem(path.as_os_str().as_encoded_bytes()).is_some()
        });
        patterns.extend(found.iter().map(|path| spell(path)));
    }
    Ok(patterns.iter().map(|it| format!("Read({it})")).collect())
}
