//! A server's tool, as one of the engine's.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResult, ContentBlock, JsonObject, ResourceContents,
};
use serde_json::Value;

use super::server::Server;
use crate::audit::Status;
use crate::message::Image;
use crate::pipeline::Permit;
use crate::text::head;
use crate::tool::{About, Output, ToolError};
use crate::toolbox::Tool;

/// The longest name and description that a model is shown.
const MAX_NAME_CHARS: usize = 128;
const MAX_DESCRIPTION_CHARS: usize = 4096;
const MAX_IMAGES: usize = 10;

pub(super) struct Remote {
    pub(super) server: Arc<Server>,
    pub(super) tool: rmcp::model::Tool,
}

impl Tool for Remote {
    type Input = JsonObject;

    /// The server's own hints, such as `readOnlyHint`, are not taken on trust.
    fn about(&self) -> About {
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        let name = self.server.name.prefix() + &self.tool.name.replace(is_odd, "_");
        let description = self.tool.description.as_deref().unwrap_or_default();
        let about = About::new(
            head(&name, MAX_NAME_CHARS).to_owned(),
            head(description, MAX_DESCRIPTION_CHARS).to_owned(),
        );
        About {
            sandbox: Some(Arc::clone(&self.server.grant)),
            ..about.deferred()
        }
    }

    fn schema(&self) -> Value {
        let mut schema = JsonObject::clone(&self.tool.input_schema);
        schema.insert("type".to_owned(), "object".into());
        Value::Object(schema)
    }

    async fn run(&self, input: &JsonObject, permit: &Permit) -> Result<Output, ToolError> {
        let request =
            CallToolRequestParams::new(self.tool.name.clone()).with_arguments(input.clone());
        Ok(match self.server.call(request, permit).await {
            Ok(result) => output(result),
            Err((status, text)) => Output::ended(status, text),
        })
    }
}

fn output(result: CallToolResult) -> Output {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for block in result.content {
        match block {
            ContentBlock::Text(block) => texts.push(block.text),
            ContentBlock::Image(image) if images.len() < MAX_IMAGES => {
                match Image::from_base64(&image.data) {
                    Ok(image) => images.push(image),
                    Err(error) => texts.push(format!("(left out: {error})")),
                }
            }
            ContentBlock::Resource(embedded) => texts.push(match embedded.resource {
                ResourceContents::TextResourceContents { text, .. } => text,
                _ => "(a binary resource, which cannot be shown)".to_owned(),
            }),
            ContentBlock::ResourceLink(link) => texts.push(format!("Resource: {}", link.uri)),
            _ => texts.push("(content of a kind or size that cannot be shown)".to_owned()),
        }
    }
    if texts.is_empty() && images.is_empty() {
        let structured = result.structured_content.as_ref();
        texts.push(structured.map_or_else(|| "(no output)".to_owned(), Value::to_string));
    }
    let status = match result.is_error {
        Some(true) => Status::Error,
        _ => Status::Ok,
    };
    Output {
        images,
        ..Output::ended(status, texts.join("\n"))
    }
}
