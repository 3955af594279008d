//! An agent, and what a front end can ask of it. Its loop is in `turn.rs`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::TaskTracker;
use toolgate_engine::undo::Undo;
use toolgate_engine::{Engine, head, visible};

use crate::api::Client;
use crate::context::{Context, OfferedTools, tokens_in};
use crate::{Conversation, Entry, Error, Event, Observer, Prompt, Settings, Skill, Spending};

/// The most calls, and paths, that the model is told of after an undo.
const MAX_LISTED: usize = 50;

/// A model, a conversation with it, and the engine that runs its calls.
pub struct Agent {
    pub(crate) shared: Arc<Shared>,
    pub(crate) settings: Settings,
    /// The engine. [`Engine::set_read_only`] is plan mode.
    pub engine: Engine,
    /// The conversation.
    pub conversation: Conversation,
    pub(crate) offer: OfferedTools,
    /// For a subagent, the id of the `Agent` call that started it.
    pub(crate) parent: Option<String>,
    /// How many replies there have been since the user last spoke.
    pub turns: u32,
    /// Why the last reply ended.
    pub stop_reason: Option<String>,
    start: PathBuf,
    warned: Vec<String>,
    inbox: (UnboundedSender<Prompt>, UnboundedReceiver<Prompt>),
}

/// What an agent shares with its subagents and its tools.
pub(crate) struct Shared {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) subagents: TaskTracker,
    pub(crate) durable: bool,
}

/// What fills the context window. The sizes are in tokens, and are estimates.
#[derive(Clone, Debug)]
pub struct Budget {
    /// The parts of the system prompt.
    pub system: Vec<(String, u64)>,
    /// The tools that are offered in full.
    pub tools: Vec<(String, u64)>,
    /// The tools of which the model has only the name, and whose definitions count for nothing.
    pub deferred: Vec<String>,
    /// The messages.
    pub messages: u64,
    /// The system prompt, tools and messages together. After a reply it is based on the API's own count.
    pub total: u64,
    /// The total at which the conversation is compacted.
    pub limit: u64,
    /// The size of the model's context window.
    pub window: u64,
}

impl Agent {
    pub(crate) fn new(
        shared: Arc<Shared>,
        settings: Settings,
        engine: Engine,
        conversation: Conversation,
        parent: Option<String>,
    ) -> Self {
        let history = &conversation.history;
        let by_reference = settings.defer_loading && !history.lists_loaded;
        Self {
            offer: OfferedTools::new(&engine, &history.loaded, by_reference),
            shared,
            settings,
            start: engine.cwd(),
            engine,
            conversation,
            parent,
            turns: 0,
            stop_reason: None,
            warned: Vec::new(),
            inbox: unbounded_channel(),
        }
    }

    /// The model.
    pub fn model(&self) -> &str {
        &self.settings.model
    }

    /// What its requests have cost so far.
    pub fn spending(&self) -> Spending {
        self.shared.client.spending()
    }

    /// The skills that `/name` can use.
    pub fn skills(&self) -> Vec<Skill> {
        Skill::all(&self.engine)
    }

    /// The jobs that are running, each as `t1 (its description)`.
    pub fn running_jobs(&self) -> Vec<String> {
        let jobs = self.engine.jobs().into_iter();
        jobs.filter(|job| job.end.is_none())
            .map(|job| format!("{} ({})", job.id, job.description))
            .collect()
    }

    /// A queue for prompts while [`Agent::run`] borrows the agent. They are read before the next
    /// request, and each then appears as an [`Entry::Prompt`] with the same id.
    pub fn inbox(&self) -> UnboundedSender<Prompt> {
        self.inbox.0.clone()
    }

    /// Adds what the user said, for [`Agent::run`] to answer. `/name arguments` brings in that skill.
    pub fn say(&mut self, mut prompt: Prompt) -> Result<(), Error> {
        if prompt.text.trim().is_empty() {
            return Err(Error::EmptyPrompt);
        }
        let skills = self.refresh_context()?;
        if self.parent.is_none()
            && let Some(line) = prompt.text.strip_prefix('/')
        {
            let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let skill = skills.iter().find(|skill| skill.name == name);
            prompt.skill = skill.map(|skill| skill.instructions(arguments.trim()));
        }
        self.turns = 0;
        self.add(Entry::Prompt(prompt))
    }

    /// Reads the notes and skills afresh, and tells the model of any change.
    pub(crate) fn refresh_context(&mut self) -> Result<Vec<Skill>, Error> {
        let context = self.gather();
        for warning in context.warnings {
            if self.parent.is_none() && !self.warned.contains(&warning) {
                self.emit(Event::Remark(&warning));
                self.warned.push(warning);
            }
        }
        if context.parts != self.conversation.history.context {
            self.add(Entry::Context(context.parts))?;
        }
        Ok(context.skills)
    }

    fn gather(&self) -> Context {
        let is_subagent = self.parent.is_some();
        Context::gather(&self.engine, &self.start, &self.offer, is_subagent)
    }

    /// Adds the job notifications and queued prompts since the last request. Returns whether there were any.
    pub(crate) fn catch_up(&mut self) -> Result<bool, Error> {
        self.save_mode()?;
        let before = self.conversation.entries().len();
        for news in self.engine.take_notifications() {
            self.add(Entry::News(news))?;
        }
        while let Ok(prompt) = self.inbox.1.try_recv() {
            self.say(prompt)?;
        }
        Ok(self.conversation.entries().len() > before)
    }

    /// Records a change of plan mode in the transcript, which tells the model and survives a restart.
    pub fn save_mode(&mut self) -> Result<(), Error> {
        match self.engine.is_read_only() {
            on if on == self.conversation.history.planning || self.parent.is_some() => Ok(()),
            on => self.add(Entry::Planning(on)),
        }
    }

    /// Tells the model, with its next request, of an undo that has been carried out.
    pub fn tell_of_undo(&mut self, undo: &Undo) -> Result<(), Error> {
        self.add(Entry::Undone(news_of_undo(undo)))
    }

    /// Waits for news of a job, or a prompt in the inbox, for [`Agent::run`] to answer. Cancel-safe.
    pub async fn wake(&mut self) -> Result<(), Error> {
        tokio::select! {
            news = self.engine.notification() => self.add(Entry::News(news)),
            Some(prompt) = self.inbox.1.recv() => self.say(prompt),
        }
    }

    pub(crate) fn add(&mut self, entry: Entry) -> Result<(), Error> {
        let bears_on_tools = matches!(
            entry,
            Entry::Loaded(_) | Entry::Referenced { .. } | Entry::Removed(_) | Entry::Summary(_)
        );
        self.conversation.add(entry)?;
        if bears_on_tools {
            let loaded = &self.conversation.history.loaded;
            self.offer.load(loaded, self.loads_by_reference());
        }
        if let Some(saved) = self.conversation.entries().last() {
            self.emit(Event::Entry(saved));
        }
        Ok(())
    }

    pub(crate) fn loads_by_reference(&self) -> bool {
        self.settings.defer_loading && !self.conversation.history.lists_loaded
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        if let Some(observer) = &self.shared.observer {
            observer.observe(self.parent.as_deref(), event);
        }
    }

    /// What fills the context window now.
    pub fn budget(&self) -> Budget {
        let sized = |part: crate::Part| (part.name, tokens_in(&part.text));
        let system: Vec<_> = self.gather().parts.into_iter().map(sized).collect();
        let tools = self.offer.sizes();
        let fixed = system.iter().chain(&tools).map(|(_, tokens)| tokens).sum();
        let history = &self.conversation.history;
        let open = history.open_message();
        let sent = history.closed().chain(open.as_deref());
        let messages = match history.tokens().checked_sub(fixed) {
            Some(counted) if history.has_replies() => counted,
            _ => sent.map(|message| tokens_in(message.get())).sum(),
        };
        Budget {
            system,
            tools,
            deferred: self.offer.unloaded().map(String::from).collect(),
            messages,
            total: messages + fixed,
            limit: self.settings.compaction_threshold(),
            window: self.settings.context_window,
        }
    }

    /// Ends every call, job and subagent, and waits until their ends are in the log.
    pub async fn shutdown(&self) {
        self.engine.shutdown().await;
        if self.parent.is_none() {
            self.shared.subagents.close();
            self.shared.subagents.wait().await;
        }
    }
}

/// What the model is told of an undo that has been carried out.
pub(crate) fn news_of_undo(undo: &Undo) -> String {
    let calls = undo.changes.iter().map(|(change, _)| &change.header.label);
    let calls = calls.map(|call| format!("{} {}", call.tool, head(&call.text, 200)));
    let paths: BTreeSet<_> = undo
        .paths()
        .map(|path| (path.iter().any(|name| name == ".git"), path))
        .collect();
    let paths = paths.iter().map(|(_, path)| path.display().to_string());
    format!(
        "The user has undone these calls:\n{}These paths are as they were before them, so read any again before you rely on it:\n{}Do not redo that work unless you are asked to.",
        listed(calls),
        listed(paths)
    )
}

/// The first few items, a line each, and how many more there are.
fn listed(mut items: impl ExactSizeIterator<Item = String>) -> String {
    let mut text = String::new();
    for item in items.by_ref().take(MAX_LISTED) {
        text += &format!("- {}\n", visible(&item));
    }
    if let more @ 1.. = items.len() {
        text += &format!("- and {more} more\n");
    }
    text
}
