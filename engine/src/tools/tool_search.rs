//! `ToolSearch`: the schemas of tools that a model was shown by name only.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_policy::tools::canonical;

use crate::pipeline::Permit;
use crate::tool::{About, Definition, Output, ToolError, ensure};
use crate::toolbox::Tool;

const DEFAULT_RESULTS: usize = 5;
/// A truncated schema is useless, so a result has room for several large ones.
const MAX_CHARS: usize = 200_000;

const DESCRIPTION: &str = "\
Loads tools that you know by name only, and returns each one's description and input schema. Load a tool before you call it.

- `select:Monitor,WebFetch` loads those by name. Load all that you need in one call.
- `issue create` finds the best matches for those keywords.
- `+tracker issue` keeps only tools with `tracker` in their name, ranked by the other words.";

pub(super) struct ToolSearch;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    /// `select:` and names with commas between them, or keywords.
    query: String,
    /// The most tools that keywords load: 5 by default.
    max_results: Option<usize>,
}

impl Tool for ToolSearch {
    type Input = Input;

    fn about(&self) -> About {
        About {
            max_chars: MAX_CHARS,
            ..About::new("ToolSearch", DESCRIPTION)
        }
    }

    fn validate(&self, input: &Input) -> Result<(), ToolError> {
        let is_blank = matches!(input.query.trim(), "" | "select:");
        ensure!(!is_blank, "`query` needs `select:NAME` or keywords");
        ensure!(
            input.max_results != Some(0),
            "`max_results` must be at least 1"
        );
        Ok(())
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        let tools = permit.session().tools.definitions();
        let (found, unknown) = match input.query.trim().strip_prefix("select:") {
            Some(names) => select(&tools, names),
            None => {
                let most = input.max_results.unwrap_or(DEFAULT_RESULTS);
                (rank(&tools, &input.query, most), Vec::new())
            }
        };
        let lines: Result<Vec<_>, _> = found.iter().map(serde_json::to_string).collect();
        let mut output = Output::text(lines?.join("\n"));
        if !unknown.is_empty() {
            let text = format!("There is no tool `{}`.", unknown.join("`, `"));
            let text = format!("{text} {}", loadable(&tools));
            ensure!(!found.is_empty(), "{text}");
            output.note(text);
        } else if found.is_empty() {
            output.text = format!("No tool matches. {}", loadable(&tools));
        }
        Ok(output)
    }
}

/// The names of the tools that a result of `ToolSearch` loaded, for a host that offers them to its model from then on.
pub fn loaded_tools(result: &str) -> Vec<String> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let tools = result.lines().flat_map(serde_json::from_str::<Named>);
    tools.map(|tool| tool.name).collect()
}

/// The tools with these names, and the names that no tool has.
fn select<'a>(tools: &'a [Definition], names: &'a str) -> (Vec<&'a Definition>, Vec<&'a str>) {
    let (mut found, mut unknown) = (Vec::new(), Vec::new());
    for name in names.split([',', ' ']).filter(|name| !name.is_empty()) {
        let exact = tools.iter().find(|tool| tool.name == canonical(name));
        match exact.or_else(|| tools.iter().find(|t| t.name.eq_ignore_ascii_case(name))) {
            Some(tool) if found.contains(&tool) => {}
            Some(tool) => found.push(tool),
            None => unknown.push(name),
        }
    }
    (found, unknown)
}

/// The deferred tools that match `query`, best first.
fn rank<'a>(tools: &'a [Definition], query: &str, most: usize) -> Vec<&'a Definition> {
    let query = query.to_lowercase();
    let mut scored: Vec<_> = tools
        .iter()
        .filter(|tool| tool.deferred || tool.name.eq_ignore_ascii_case(query.trim()))
        .filter_map(|tool| Some((score(tool, &query)?, tool)))
        .collect();
    scored.sort_by_key(|(score, _)| Reverse(*score));
    scored.iter().take(most).map(|(_, tool)| *tool).collect()
}

fn score(tool: &Definition, query: &str) -> Option<usize> {
    let (name, description) = (tool.name.to_lowercase(), tool.description.to_lowercase());
    let mut score = 0;
    for word in query.split([' ', ',']).filter(|word| !word.is_empty()) {
        let required = word.strip_prefix('+');
        let word = required.unwrap_or(word);
        let mut described = description.split(|c: char| !c.is_alphanumeric());
        score += match name.contains(word) {
            true if name == word => 10,
            true => 4,
            false if required.is_some() => return None,
            false => described.any(|known| known.starts_with(word)).into(),
        };
    }
    (score > 0).then_some(score)
}

fn loadable(tools: &[Definition]) -> String {
    let deferred = tools.iter().filter(|tool| tool.deferred);
    let names: Vec<_> = deferred.map(|tool| tool.name.as_str()).collect();
    match names.as_slice() {
        [] => "Every tool is loaded already.".to_owned(),
        names => format!("These can be loaded: {}.", names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_outrank_descriptions_and_a_plus_is_required() {
        let tool = |(name, description): (&str, &str)| Definition {
            name: name.to_owned(),
            description: description.to_owned(),
            input_schema: serde_json::json!({}),
            read_only: true,
            deferred: name != "Bash",
        };
        let tools = [
            ("Bash", "Runs an issue"),
            ("mcp__chat__send", "Tells people of Issues"),
            ("mcp__tracker__list", "Lists projects"),
            ("mcp__tracker__new_issue", "Files one"),
        ]
        .map(tool);
        let names = |query, most| {
            let found = rank(&tools, query, most);
            found.iter().map(|t| t.name.as_str()).collect::<Vec<_>>()
        };
        let [chat, list, new] = [1, 2, 3].map(|at| tools[at].name.as_str());
        assert_eq!(names("Issue", 5), [new, chat]);
        assert_eq!(names("issue", 1), [new]);
        assert_eq!(names("+tracker issue", 5), [new, list]);
        assert_eq!(names("bash", 5), ["Bash"]);
        assert!(names("sue+", 5).is_empty());
    }
}
