//! The built-in tools, one to a module.

mod ask;
mod bash;
mod blocking;
mod files;
mod monitor;
mod search;
mod task_input;
mod tasks;
mod tool_search;
#[cfg(feature = "web")]
mod web_fetch;
#[cfg(feature = "web")]
mod web_search;

use std::marker::PhantomData;

pub use self::tool_search::loaded_tools;
#[cfg(feature = "web")]
pub use self::web_fetch::{FetchInput, Page, PageReader, WebFetch};
#[cfg(feature = "web")]
pub use self::web_search::{SearchProvider, SearchQuery, SearchResults, Source, WebSearch};
use crate::toolbox::Toolbox;

/// The tools that every session starts with, in the order that models are shown them.
pub(crate) fn built_in() -> Toolbox {
    let tools = Toolbox::default();
    tools.add(bash::Bash);
    tools.add(files::Read);
    tools.add(files::ChangeTool::<files::Write>(PhantomData));
    tools.add(files::ChangeTool::<files::Edit>(PhantomData));
    tools.add(search::Glob);
    tools.add(search::Grep);
    tools.add(monitor::Monitor);
    tools.add(tasks::TaskOutput);
    tools.add(task_input::TaskInput);
    tools.add(tasks::TaskStop);
    tools.add(tasks::TaskList);
    #[cfg(feature = "web")]
    tools.add(WebFetch::default());
    tools.add(ask::AskUserQuestion);
    tools.add(tool_search::ToolSearch);
    tools
}
