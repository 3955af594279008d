//! The tools that only make sense with a model. They go through the engine's pipeline like any other.

mod notify;
mod plan;
mod skill;
mod subagent;
mod web;

use toolgate_engine::{Engine, ToolError, WeakEngine};

pub(crate) use notify::PushNotification;
pub(crate) use plan::ExitPlanMode;
pub(crate) use skill::LoadSkill;
pub(crate) use subagent::Subagent;
pub(crate) use web::Helper;

/// The engine that a tool was added to.
fn engine(handle: &WeakEngine) -> Result<Engine, ToolError> {
    handle
        .upgrade()
        .ok_or_else(|| ToolError::new("The session has ended."))
}
