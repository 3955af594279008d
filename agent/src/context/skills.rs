//! Skills: folders with a `SKILL.md`. They are text for the model, and grant nothing.

use std::path::{Path, PathBuf};

use toolgate_engine::{Engine, Provenance, head};

const MAX_SKILLS: usize = 256;
const MAX_DESCRIPTION_CHARS: usize = 1024;

/// Instructions that are loaded when they are needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skill {
    /// What `/name` and the Skill tool call it.
    pub name: String,
    /// When to use it, on one line.
    pub description: String,
    /// Whether the model may load it, and not only the user.
    pub is_for_the_model: bool,
    folder: PathBuf,
    body: String,
}

impl Skill {
    /// The skills that a session can use. Of two with one name, the workspace's is kept.
    pub(crate) fn all(engine: &Engine) -> Vec<Self> {
        find(engine, &mut Vec::new())
    }

    fn parse(text: &str, folder: &Path) -> Self {
        let (front, body) = split_front_matter(text);
        let is_word = |name: &String| !name.is_empty() && !name.contains(char::is_whitespace);
        let folder_name = || folder.file_name().unwrap_or_default().display().to_string();
        let mut lines = body.lines().map(|line| line.trim_matches(['#', ' ', '\t']));
        let first_line = lines.find(|line| !line.is_empty()).unwrap_or_default();
        let description = field(front, "description").unwrap_or_else(|| first_line.to_owned());
        Self {
            name: field(front, "name")
                .filter(is_word)
                .unwrap_or_else(folder_name),
            description: head(&description, MAX_DESCRIPTION_CHARS).to_owned(),
            is_for_the_model: field(front, "disable-model-invocation")
                .is_none_or(|value| value != "true"),
            folder: folder.to_owned(),
            body: body.trim().to_owned(),
        }
    }

    /// What the model is told when the skill is used.
    pub(crate) fn instructions(&self, arguments: &str) -> String {
        let body = match self.body.contains("$ARGUMENTS") || arguments.is_empty() {
            true => self.body.replace("$ARGUMENTS", arguments),
            false => format!("{}\n\nArguments: {arguments}", self.body),
        };
        format!(
            "Launching skill: {}\nIts files are in {}\n\n{body}",
            self.name,
            self.folder.display()
        )
    }
}

pub(super) fn find(engine: &Engine, warnings: &mut Vec<String>) -> Vec<Skill> {
    let (setup, workspace) = (engine.setup(), engine.workspace());
    let home = &setup.sources.places.home;
    let parents = [
        (workspace.join(".toolgate/skills"), Provenance::Workspace),
        (workspace.join(".claude/skills"), Provenance::Workspace),
        (workspace.join(".agents/skills"), Provenance::Workspace),
        (setup.dirs.config.join("skills"), Provenance::User),
        (home.join(".claude/skills"), Provenance::User),
    ];
    let mut skills = Vec::<Skill>::new();
    for (parent, provenance) in parents {
        let entries = parent.read_dir().into_iter().flatten().flatten();
        let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
        folders.sort();
        for folder in folders {
            let Some(text) = super::read(engine, &folder.join("SKILL.md"), provenance, warnings)
            else {
                continue;
            };
            if skills.len() == MAX_SKILLS {
                warnings.push(format!(
                    "skills from {} on are left out: the limit is {MAX_SKILLS}",
                    folder.display()
                ));
                return skills;
            }
            let skill = Skill::parse(&text, &folder);
            if skills.iter().all(|known| known.name != skill.name) {
                skills.push(skill);
            }
        }
    }
    skills
}

/// Splits a text into its front matter, between two lines of `---`, and its body.
fn split_front_matter(text: &str) -> (&str, &str) {
    let split = || {
        let (opening, rest) = text.trim_start().split_once('\n')?;
        let is_fence = |line: &str| line.trim_end() == "---";
        let lines = rest.split_inclusive('\n');
        let length = lines.take_while(|it| !is_fence(it)).map(str::len).sum();
        let (front, rest) = rest.split_at_checked(length)?;
        is_fence(opening).then_some((front, rest.strip_prefix("---")?))
    };
    split().unwrap_or(("", text))
}

/// A top-level value, on one line. Front matter is seldom strict YAML (a description often holds a
/// colon), so a YAML parser would refuse skills that other agents accept.
fn field(front: &str, key: &str) -> Option<String> {
    let mut lines = front.lines();
    let first = lines
        .find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':'))?
        .trim();
    let is_block_marker = first.starts_with(['>', '|']) && first.len() <= 2;
    let more = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let text = (!is_block_marker).then_some(first).into_iter().chain(more);
    let words: Vec<_> = text.flat_map(str::split_whitespace).collect();
    let value = words.join(" ");
    let unquoted = ['"', '\'']
        .iter()
        .find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
    Some(unquoted.unwrap_or(&value).to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_means_the_same_however_it_is_written() {
        for text in [
            "---\nname: ship\ndescription: Use when: shipping\n---\nBody",
            "\n--- \nname:\t\"ship\"\nallowed-tools: Bash\ndescription: 'Use when: shipping'  \n---\n\nBody\n",
            "---\ndescription: >-\n  Use when:\n\n  shipping\nmetadata:\n  name: other\n---\nBody",
        ] {
            let skill = Skill::parse(text, "/skills/ship".as_ref());
            assert_eq!(
                [skill.name, skill.description, skill.body],
                ["ship", "Use when: shipping", "Body"],
                "{text}"
            );
        }
    }

    #[test]
    fn a_bare_file_is_named_by_its_folder_and_takes_arguments() {
        let skill = Skill::parse("# Ship it\nTag $ARGUMENTS.", "/skills/ship".as_ref());
        assert_eq!([&skill.name, &skill.description], ["ship", "Ship it"]);
        assert!(skill.instructions("v2").ends_with("Tag v2."));
    }
}
