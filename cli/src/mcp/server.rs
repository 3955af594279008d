//! The protocol's requests, in both of its current revisions.
//!
//! They differ in how a server asks the user. In 2025-11-25 it sends a request of its own. In
//! 2026-07-28 it answers with the question, and the client repeats the call with the answer; the
//! call waits here meanwhile, so that its hooks and its trial are not run twice.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ElicitRequest,
    ElicitRequestParams, Implementation, InputRequest, InputRequiredResult, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;
use toolgate_engine::system::random_hex;
use toolgate_engine::{Block, Content, Definition, Engine, ToolResult, ToolUse};
use toolgate_policy::tools::{Effect, ToolSpec, canonical};

use super::call::{Call, Progress, Reply};

/// How long a call waits for a client that went away with a question.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The key of the one question in a round.
const QUESTION: &str = "toolgate";

const INSTRUCTIONS: &str = "\
Each call is checked against the user's policy, runs in a sandbox and is logged. A result names whatever the \
sandbox refused; do not look for a way around a refusal. News of background tasks comes with the next result.";

pub struct Server {
    engine: Engine,
    /// Whether questions go to the client, and not to the engine's own approver.
    asks_client: bool,
    /// The suspended calls, by the random `request_state` that the client must send back.
    waiting: Arc<Mutex<HashMap<String, Waiting>>>,
}

/// A call whose question is with the client.
struct Waiting {
    request: ToolUse,
    call: Call,
    reply: Reply,
    _expiry: AbortOnDropHandle<()>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("toolgate", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        // The client gets every definition at once, so there is nothing to search for.
        let mut definitions = self.engine.definitions();
        definitions.retain(|tool| tool.name != "ToolSearch");
        let tools = definitions.into_iter().map(describe).collect();
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let answering = context
            .ct
            .run_until_cancelled(self.answer(params, &context))
            .await;
        answering.unwrap_or_else(|| Err(ErrorData::internal_error("the call was cancelled", None)))
    }
}

impl Server {
    pub fn new(engine: Engine, asks_client: bool) -> Self {
        Self {
            engine,
            asks_client,
            waiting: Arc::default(),
        }
    }

    async fn answer(
        &self,
        params: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let input = Value::Object(params.arguments.unwrap_or_default());
        let request = ToolUse::new(context.id.to_string(), params.name, input);
        let mut call = match params.request_state {
            Some(state) => {
                let answer = params
                    .input_responses
                    .and_then(|mut answers| answers.remove(QUESTION));
                self.resume(&state, &request, answer)?
            }
            None => {
                let can_ask = self.asks_client && can_ask(context);
                Call::start(&self.engine, request.clone(), can_ask)
            }
        };
        let revision = context.protocol_version();
        let retries_with_answer = revision
            .is_some_and(|revision| revision.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
        loop {
            match call.next().await {
                // An unknown tool is a protocol error. The engine was still called, so that the attempt is logged.
                Progress::Done(result) if !self.engine.has_tool(canonical(&request.name)) => {
                    let told = result.content.text().into_owned();
                    return Err(ErrorData::invalid_params(told, None));
                }
                Progress::Done(result) => return Ok(self.deliver(*result).into()),
                Progress::Asks(form, reply) if retries_with_answer => {
                    return self.suspend(request, call, *form, reply);
                }
                Progress::Asks(form, mut reply) => {
                    tokio::select! {
                        answer = context.peer.create_elicitation(*form) => drop(reply.send(answer.map_err(io::Error::other))),
                        // The call no longer needs the answer, as when a command that asked for a host has exited.
                        () = reply.closed() => {}
                    }
                }
            }
        }
    }

    /// Parks a call until the client repeats it with the answer, and returns the question.
    fn suspend(
        &self,
        request: ToolUse,
        call: Call,
        form: ElicitRequestParams,
        reply: Reply,
    ) -> Result<CallToolResponse, ErrorData> {
        let state = random_hex::<16>()
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let (waiting, key) = (Arc::clone(&self.waiting), state.clone());
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(ANSWER_TIMEOUT).await;
            waiting.lock().remove(&key);
        }));
        let waiting = Waiting {
            request,
            call,
            reply,
            _expiry,
        };
        self.waiting.lock().insert(state.clone(), waiting);
        let form = InputRequest::Elicitation(ElicitRequest::new(form));
        let question = (QUESTION.to_owned(), form);
        Ok(InputRequiredResult::new(Some([question].into()), Some(state)).into())
    }

    /// Gives a suspended call its answer. A `state` works once, and only with the same tool and input.
    fn resume(
        &self,
        state: &str,
        request: &ToolUse,
        answer: Option<Value>,
    ) -> Result<Call, ErrorData> {
        let waiting = self.waiting.lock().remove(state);
        let is_same = |asked: &ToolUse| asked.name == request.name && asked.input == request.input;
        let Some(waiting) = waiting.filter(|waiting| is_same(&waiting.request)) else {
            let why = "no such call is waiting for an answer; make the call afresh";
            return Err(ErrorData::invalid_params(why, None));
        };
        let answer = serde_json::from_value(answer.unwrap_or_default()).map_err(io::Error::other);
        // If the call has stopped waiting, its result says why.
        let _ = waiting.reply.send(answer);
        Ok(waiting.call)
    }

    /// Converts a result, and appends pending notifications. It sets no `structuredContent`, which
    /// some clients show the model in place of the text.
    fn deliver(&self, result: ToolResult) -> CallToolResult {
        let blocks = match result.content {
            Content::Text(text) => vec![Block::Text { text }],
            Content::Blocks(blocks) => blocks,
        };
        let content = blocks.into_iter().map(|block| match block {
            Block::Text { text } => ContentBlock::text(text),
            Block::Image { source } => ContentBlock::image(source.data, source.media_type),
        });
        let news = self.engine.take_notifications().into_iter();
        let content = content
            .chain(news.map(|news| ContentBlock::text(news.text)))
            .collect();
        let mut delivered = CallToolResult::success(content);
        delivered.is_error = Some(result.is_error);
        delivered.meta = serde_json::from_value(serde_json::json!({"toolgate": result.meta})).ok();
        delivered
    }
}

/// Whether the client can show forms. An elicitation capability that names no mode means that it can.
fn can_ask(context: &RequestContext<RoleServer>) -> bool {
    let modes = context
        .client_capabilities()
        .and_then(|client| client.elicitation);
    modes.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

fn describe(definition: Definition) -> Tool {
    let may_reach_network = |spec: &ToolSpec| matches!(spec.effect, Effect::Fetches | Effect::Runs);
    let annotations = ToolAnnotations::new()
        .read_only(definition.read_only)
        .destructive(!definition.read_only)
        .idempotent(definition.read_only)
        .open_world(ToolSpec::built_in(&definition.name).is_none_or(may_reach_network));
    let schema = rmcp::model::object(definition.input_schema);
    Tool::new(definition.name, definition.description, schema).with_annotations(annotations)
}
