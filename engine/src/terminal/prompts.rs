//! Prompts on a terminal that a command is using.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::console::{Console, PromptGuard};
use crate::approval::{Answers, Approval, ApprovalRequest, Approver, Awaited, Question};
use crate::audit::Respondent;
use crate::setup::{make_private_dir, replace_file};
use crate::text::{head, visible};

const MARK_FILE: &str = "prompt-mark";

/// The file in toolgate's `state` folder with the random word that heads this user's prompts. A command
/// can read neither that folder nor the screen, so a prompt that it forges lacks the word.
pub fn prompt_mark_file(state: &Path) -> io::Result<PathBuf> {
    let path = state.join(MARK_FILE);
    if path.try_exists()? {
        return Ok(path);
    }
    let mut random = [0; 3];
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    let pick = |letters: &str, at: usize| letters.chars().cycle().nth(at);
    let syllable = |byte: u8| {
        let byte = usize::from(byte);
        [
            pick("bdfghjklmnprstvz", byte % 16),
            pick("aeiou", byte / 16),
        ]
    };
    let word: String = random.into_iter().flat_map(syllable).flatten().collect();
    make_private_dir(state)?;
    replace_file(&path, format!("{word}\n").as_bytes(), 0o600)?;
    Ok(path)
}

/// Wraps an approver that asks on the terminal, and takes the console from the command for each prompt.
pub(crate) struct Interrupting {
    pub(crate) approver: Arc<dyn Approver>,
    pub(crate) console: Arc<Console>,
    /// The lock that is held while input is read for the command.
    pub(crate) input: Arc<tokio::sync::Mutex<()>>,
    pub(crate) state: PathBuf,
}

impl Interrupting {
    async fn interrupt(&self) -> io::Result<PromptGuard<'_>> {
        let text = std::fs::read_to_string(prompt_mark_file(&self.state)?)?;
        let mark = visible(head(text.trim_start_matches('\u{feff}').trim(), 40));
        let heading = format!("── toolgate ── {mark} ──");
        self.console.take_for_prompt(&heading, &self.input).await
    }
}

impl Approver for Interrupting {
    fn channel(&self) -> &'static str {
        self.approver.channel()
    }

    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, Approval> {
        Box::pin(async { Ok(self.respond(request).await?.0) })
    }

    fn respond<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, (Approval, Respondent)> {
        Box::pin(async {
            let _console = self.interrupt().await?;
            self.approver.respond(request).await
        })
    }

    fn answer<'a>(&'a self, id: &'a str, questions: &'a [Question]) -> Awaited<'a, Answers> {
        Box::pin(async { Ok(self.interview(id, questions).await?.0) })
    }

    fn interview<'a>(
        &'a self,
        id: &'a str,
        questions: &'a [Question],
    ) -> Awaited<'a, (Answers, Respondent)> {
        Box::pin(async {
            let _console = self.interrupt().await?;
            self.approver.interview(id, questions).await
        })
    }
}
