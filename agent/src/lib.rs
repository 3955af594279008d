//! A small coding agent on the toolgate engine.
//!
//! It streams a reply from the Messages API, hands every `tool_use` to the engine, appends the
//! results, and stops at a reply that has none. It decides no permission and starts no tool
//! process: the engine does both. The loop is [`Agent::run`].
//!
//! ```no_run
//! use toolgate_agent::{Agent, Conversation, Host, Prompt};
//! use toolgate_engine::{Options, Setup};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let setup = Setup::load(&Options::default())?;
//! let conversation = Conversation::new(&setup);
//! let mut agent = Agent::start(setup, conversation, Host::default()).await?;
//! agent.say(Prompt::new("Why does the build fail?"))?;
//! println!("{}", agent.run(&Default::default()).await?);
//! agent.shutdown().await;
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

mod agent;
mod api;
pub mod background;
mod compact;
mod context;
mod conversation;
mod error;
mod event;
mod recover;
mod settings;
mod start;
pub mod stored;
mod tools;
mod turn;

pub use agent::{Agent, Budget};
pub use api::{ApiError, Endpoint, KEY_VARIABLE, Rejection, Reply, Secret, Spending, Usage};
pub use context::{Part, Skill};
pub use conversation::{
    Archive, Conversation, Entry, Follower, Prompt, Removable, error_block, result_block,
};
pub use error::Error;
pub use event::{Event, Observer};
pub use settings::Choices;
pub(crate) use settings::Settings;
pub use start::Host;
pub use stored::StoreError;
