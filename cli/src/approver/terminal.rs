//! Asks on the controlling terminal, wherever standard input and output lead.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anstream::AutoStream;
use futures_util::FutureExt;
use nix::sys::termios::{FlushArg, tcflush};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Mutex;
use toolgate_engine::audit::Kind;
use toolgate_engine::system::open_nonblocking;
use toolgate_engine::{Answers, Approval, ApprovalRequest, Approver, Awaited, Question, visible};

use crate::show;
use crate::style::{BOLD, DIM, WARY};

const TERMINAL: &str = "/dev/tty";

/// How long a terminal takes no answer after its request was answered from elsewhere. A yes that
/// was being typed for that request must not land on the next, which the model chooses.
pub const PAUSE_AFTER_OTHERS_ANSWER: Duration = Duration::from_secs(2);

/// The person at the terminal.
pub struct Terminal {
    screen: File,
    keyboard: Arc<Mutex<()>>,
}

impl Terminal {
    /// Fails if this process has no terminal. `keyboard` is held during each prompt.
    pub fn open(keyboard: Arc<Mutex<()>>) -> io::Result<Self> {
        let screen = OpenOptions::new().write(true).open(TERMINAL)?;
        Ok(Self { screen, keyboard })
    }

    /// Shows `text`, and reads one line that was typed after that.
    async fn prompt(&self, text: &str) -> io::Result<String> {
        // Opened afresh: `O_NONBLOCK` on the inherited descriptor would affect the user's shell too.
        let keys = open_nonblocking(TERMINAL)?;
        // What was typed ahead was meant for something else, and must not pass for a yes.
        tcflush(&keys, FlushArg::TCIFLUSH)?;
        AutoStream::auto(self.screen.try_clone()?).write_all(text.as_bytes())?;
        let (mut keys, mut line) = (Receiver::from_file_unchecked(keys)?, Vec::new());
        loop {
            match keys.read_u8().await {
                Ok(b'\n') => return Ok(String::from_utf8_lossy(&line).trim().to_owned()),
                // Ctrl-C arrives as a byte while a command has the terminal. An empty line is a no.
                Ok(0x03) => return (&self.screen).write_all(b"\n").and(Ok(String::new())),
                Ok(byte) => line.push(byte),
                Err(_) => return Err(io::Error::other("the terminal's input ended")),
            }
        }
    }

    async fn ask(&self, request: &ApprovalRequest) -> io::Result<Approval> {
        let _keyboard = self.keyboard.lock().await;
        let always = match request.suggestion {
            Some(_) => format!("{BOLD}a{BOLD:#}lways, {BOLD}s{BOLD:#}hare with the project, "),
            None => String::new(),
        };
        let verb = match request.kind {
            Kind::Change => "Apply",
            _ => "Run",
        };
        let text = format!(
            "\n{}  {verb} it? {BOLD}y{BOLD:#}es, {always}{BOLD}n{BOLD:#}o, or say why not: ",
            self::request(request)
        );
        Ok(verdict(request, &self.prompt(&text).await?))
    }

    async fn ask_each(&self, questions: &[Question]) -> io::Result<Answers> {
        let _keyboard = self.keyboard.lock().await;
        let mut answers = Answers::new();
        for question in questions {
            let mut text = menu(question);
            let answer = loop {
                match choose(question, &self.prompt(&text).await?) {
                    Ok(answer) => break answer,
                    Err(hint) => text = format!("  {hint}: "),
                }
            };
            answers.insert(question.question.clone(), answer);
        }
        Ok(answers)
    }
}

impl Approver for Terminal {
    fn channel(&self) -> &'static str {
        "terminal"
    }

    fn approve<'a>(&'a self, request: &'a ApprovalRequest) -> Awaited<'a, Approval> {
        self.ask(request).boxed()
    }

    fn answer<'a>(&'a self, _: &'a str, questions: &'a [Question]) -> Awaited<'a, Answers> {
        self.ask_each(questions).boxed()
    }
}

/// A request, with the rule that "always" would save.
pub fn request(request: &ApprovalRequest) -> String {
    let mut text = show::approval(request);
    for rule in request.suggestion.iter().flat_map(|text| text.lines()) {
        text += &format!("  {DIM}always  {DIM:#}would save: {}\n", visible(rule));
    }
    text
}

/// The answer that a typed line stands for. Anything but a yes is a no.
pub fn verdict(request: &ApprovalRequest, line: &str) -> Approval {
    match line.to_lowercase().as_str() {
        "y" | "yes" => Approval::Once,
        "a" | "always" if request.suggestion.is_some() => Approval::Always,
        "s" | "share" if request.suggestion.is_some() => Approval::Share,
        "" | "n" | "no" | "a" | "always" | "s" | "share" => Approval::No(None),
        _ => Approval::No(Some(line.to_owned())),
    }
}

/// A question and its numbered options.
pub fn menu(question: &Question) -> String {
    let (header, asked) = (visible(&question.header), visible(&question.question));
    let mut text = format!("\n{WARY}? {header}{WARY:#} {BOLD}{asked}{BOLD:#}\n");
    for (number, option) in (1..).zip(&question.options) {
        let (label, description) = (visible(&option.label), visible(&option.description));
        text += &format!("  {number}. {label}  {DIM}{description}{DIM:#}\n");
        text += &show::gutter(option.preview.as_deref().unwrap_or(""), 40, |_| DIM);
    }
    let other = question.options.len() + 1;
    let how = match question.multi_select {
        true => "Numbers, such as 1,2",
        false => "A number",
    };
    text + &format!(
        "  {other}. Other  {DIM}Type your own answer{DIM:#}\n  {how}, or your own words: "
    )
}

/// The answer that a typed line stands for, or what to prompt for next.
pub fn choose(question: &Question, line: &str) -> Result<String, &'static str> {
    let words = line.split([',', ' ']).filter(|word| !word.is_empty());
    let Ok(numbers) = words.map(str::parse).collect::<Result<Vec<usize>, _>>() else {
        return Ok(line.to_owned());
    };
    if numbers == [question.options.len() + 1] {
        return Err("Your own answer");
    }
    let label = |number: &usize| Some(question.options.get(number.checked_sub(1)?)?.label.as_str());
    match numbers.iter().map(label).collect::<Option<Vec<_>>>() {
        Some(labels) if labels.is_empty() => Err("Choose an option, or type an answer"),
        Some(labels) if labels.len() > 1 && !question.multi_select => Err("Choose only one"),
        Some(labels) => Ok(labels.join(", ")),
        // Not an option's number, so the number is itself the answer.
        None => Ok(line.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typed_line_is_options_or_the_users_own_words() {
        let mut question: Question = serde_json::from_value(serde_json::json!({
            "question": "Which port?", "header": "Port", "options": [{"label": "80"}, {"label": "443"}],
        }))
        .unwrap();
        assert_eq!(choose(&question, "2").as_deref(), Ok("443"));
        assert_eq!(choose(&question, "8080").as_deref(), Ok("8080"));
        assert_eq!(
            choose(&question, "any, really").as_deref(),
            Ok("any, really")
        );
        assert!(
            ["", "3", "1,2"]
                .iter()
                .all(|line| choose(&question, line).is_err())
        );
        question.multi_select = true;
        assert_eq!(choose(&question, "2, 1").as_deref(), Ok("443, 80"));
    }
}
