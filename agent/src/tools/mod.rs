//! The tools that only make sense with a model. They go through the engine's pipeline like any other.

mod plan;
mod skill;
mod subagent;
mod web;

pub(crate) use plan::ExitPlanMode;
pub(crate) use skill::LoadSkill;
pub(crate) use subagent::Subagent;
pub(crate) use web::Helper;
