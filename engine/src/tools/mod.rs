//! The built-in tools, one to a module.

mod bash;
mod monitor;
mod tasks;

use crate::toolbox::Toolbox;

/// The tools that every session starts with, in the order that models are shown them.
pub(crate) fn built_in() -> Toolbox {
    let mut tools = Toolbox::default();
    tools.add(bash::Bash);
    tools.add(monitor::Monitor);
    tools.add(tasks::TaskOutput);
    tools.add(tasks::TaskStop);
    tools.add(tasks::TaskList);
    tools
}
