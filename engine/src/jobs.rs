//! Background jobs: calls that continue after their caller has been answered, and their notifications.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio_util::sync::CancellationToken;
use toolgate_policy::{Decision, Verdict};

use crate::capture::Capture;
use crate::message::{Notification, ToolResult};
use crate::redact::Redactor;
use crate::terminal::Pty;
use crate::text::head;
use crate::tool::{MAX_OUTPUT_CHARS, ToolError, ensure};

/// The most jobs that run at once.
const MAX_RUNNING: usize = 64;
/// How many jobs a session remembers. Past that, the oldest that has ended is dropped.
const MAX_KEPT: usize = 128;
/// The most notifications that wait for a host to collect them. Past that, the oldest is dropped.
const MAX_WAITING: usize = 4096;

/// A background job, as a list shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobSummary {
    /// Its task id.
    pub id: String,
    /// What it is for, in the model's words.
    pub description: String,
    /// How it ended, in a few words; `None` while it runs.
    pub end: Option<String>,
    /// How long ago it started.
    pub age: Duration,
}

/// One background job.
pub(crate) struct Job {
    pub(crate) id: String,
    description: String,
    started: Instant,
    cancel: CancellationToken,
    /// Its output, and how much of that has been read.
    output: Mutex<Option<(Capture, u64)>>,
    /// The redactor that the output went through.
    pub(crate) redactor: Mutex<Option<Arc<Redactor>>>,
    /// The job's terminal, while it runs with one, and the verdict that let the job start unasked, if any.
    terminal: Mutex<(Weak<Pty>, Option<Verdict>)>,
    end: SetOnce<End>,
}

struct End {
    summary: String,
    text: String,
}

impl Job {
    /// Makes `output` what [`Job::read_unread`] reads, from its start.
    pub(crate) fn set_output(&self, output: &Capture, redactor: &Arc<Redactor>) {
        *self.redactor.lock() = Some(Arc::clone(redactor));
        *self.output.lock() = Some((output.clone(), 0));
    }

    pub(crate) fn set_terminal(&self, pty: &Arc<Pty>, allowed: Option<Verdict>) {
        *self.terminal.lock() = (Arc::downgrade(pty), allowed);
    }

    pub(crate) fn terminal(&self) -> Option<Arc<Pty>> {
        self.terminal.lock().0.upgrade()
    }

    /// The policy's verdict on the job's line, if that allowed it outright. Typed input may inherit it.
    pub(crate) fn start_verdict(&self) -> Option<Verdict> {
        self.terminal.lock().1.clone()
    }

    pub(crate) fn stop(&self) {
        self.cancel.cancel();
    }

    pub(crate) async fn ended(&self) {
        self.end.wait().await;
    }

    /// The output that has not been read yet, or as much of it as one result holds. A job that
    /// streams none gives its final result instead.
    pub(crate) fn read_unread(&self) -> Result<String, ToolError> {
        let mut output = self.output.lock();
        let Some((capture, cursor)) = &mut *output else {
            return Ok(self.end.get().map_or("", |end| &end.text).to_owned());
        };
        let mut piece = capture.read(*cursor, MAX_OUTPUT_CHARS - 1000)?;
        *cursor = piece.next;
        // Up to three bytes may be the start of a character that is not complete yet.
        if piece.left > 3 {
            let search = |file: PathBuf| format!(", or search {}", file.display());
            let (left, file) = (piece.left, capture.file().map(search).unwrap_or_default());
            piece.text += &format!("\n[{left} more bytes follow: call TaskOutput again{file}]");
        }
        Ok(piece.text)
    }

    /// How many bytes of output have not been read yet.
    pub(crate) fn unread(&self) -> u64 {
        let Some((capture, cursor)) = &*self.output.lock() else {
            return 0;
        };
        capture.read(*cursor, 0).map_or(0, |rest| rest.left)
    }

    pub(crate) fn summary(&self) -> JobSummary {
        JobSummary {
            id: self.id.clone(),
            description: self.description.clone(),
            end: self.end.get().map(|end| end.summary.clone()),
            age: self.started.elapsed(),
        }
    }
}

/// A session's jobs.
#[derive(Default)]
pub(crate) struct Jobs {
    list: Mutex<List>,
    news: Mutex<VecDeque<Notification>>,
    arrival: Notify,
}

#[derive(Default)]
struct List {
    jobs: Vec<Arc<Job>>,
    started: u64,
}

impl Jobs {
    /// Fails if no more jobs can start now.
    pub(crate) fn check_room(&self) -> Result<(), ToolError> {
        let list = self.list.lock();
        let running = list.jobs.iter().filter(|job| !job.end.initialized());
        ensure!(
            running.count() < MAX_RUNNING,
            "{MAX_RUNNING} background tasks are running. End one with TaskStop first."
        );
        Ok(())
    }

    pub(crate) fn start(
        &self,
        description: &str,
        cancel: CancellationToken,
    ) -> Result<Arc<Job>, ToolError> {
        self.check_room()?;
        let mut list = self.list.lock();
        if list.jobs.len() >= MAX_KEPT
            && let Some(oldest) = list.jobs.iter().position(|job| job.end.initialized())
        {
            list.jobs.remove(oldest);
        }
        list.started += 1;
        let job = Arc::new(Job {
            id: format!("t{}", list.started),
            description: head(description, 200).to_owned(),
            started: Instant::now(),
            cancel,
            output: Mutex::default(),
            redactor: Mutex::default(),
            terminal: Mutex::default(),
            end: SetOnce::new(),
        });
        list.jobs.push(Arc::clone(&job));
        Ok(job)
    }

    /// Queues the job's last notification before marking it as ended, so that a host which finds no job
    /// running has no notification still to come.
    pub(crate) fn finish(&self, job: &Job, result: &ToolResult) {
        let meta = &result.meta;
        let summary = match meta.exit_code {
            _ if meta.decision == Decision::Deny => "denied".to_owned(),
            _ if meta.timed_out => "timed out".to_owned(),
            Some(code) => format!("exit code {code}"),
            None if job.cancel.is_cancelled() => "stopped".to_owned(),
            None if result.is_error => "failed".to_owned(),
            None => "done".to_owned(),
        };
        let text = result.content.text().into_owned();
        let news = format!(
            "Task {} ({}) ended: {summary}.\n{text}",
            job.id, job.description
        );
        self.notify(job, news.trim_end().to_owned());
        let _ = job.end.set(End { summary, text });
    }

    pub(crate) fn notify(&self, job: &Job, text: String) {
        let mut news = self.news.lock();
        if news.len() == MAX_WAITING {
            news.pop_front();
        }
        let task_id = job.id.clone();
        news.push_back(Notification { task_id, text });
        self.arrival.notify_one();
    }

    pub(crate) async fn next_notification(&self) -> Notification {
        loop {
            if let Some(next) = self.news.lock().pop_front() {
                return next;
            }
            self.arrival.notified().await;
        }
    }

    pub(crate) fn take_notifications(&self) -> Vec<Notification> {
        self.news.lock().drain(..).collect()
    }

    /// The job with this id, or a message that says how to find the ids.
    pub(crate) fn find(&self, id: &str) -> Result<Arc<Job>, ToolError> {
        let list = self.list.lock();
        let (job, id) = (list.jobs.iter().find(|job| job.id == id), head(id, 100));
        let unknown = || format!("There is no task `{id}`. TaskList shows the tasks.");
        job.cloned().ok_or_else(|| ToolError::new(unknown()))
    }

    pub(crate) fn summaries(&self) -> Vec<JobSummary> {
        let list = self.list.lock();
        list.jobs.iter().map(|job| job.summary()).collect()
    }
}
