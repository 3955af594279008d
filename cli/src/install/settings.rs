//! A client's settings file, edited so that all else in it stays as it was.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use toolgate_policy::{Line, Word};

use super::json::Document;
use crate::hook::Client;
use crate::hook::rules::own_asks;

const BOM: &str = "\u{feff}";
/// What a new file starts as.
const BLANK: &str = "{}\n";

pub struct Settings {
    bom: &'static str,
    document: Document,
}

impl Settings {
    pub fn parse(text: &str, client: Client) -> Result<Self> {
        let body = text.trim_start_matches(BOM);
        toolgate_engine::json::check(body.as_bytes())?;
        let document = Document {
            text: if body.trim().is_empty() { BLANK } else { body }.to_owned(),
            allows_comments: client == Client::Gemini,
        };
        ensure!(
            document.value()?.is_object(),
            "it does not hold a JSON object"
        );
        // Codex skips a file that starts with a byte order mark, and Gemini CLI does not start.
        let keeps_bom = client == Client::Claude && text.starts_with(BOM);
        let bom = if keeps_bom { BOM } else { "" };
        Ok(Self { bom, document })
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.bom, self.document.text)
    }

    pub fn is_blank(&self) -> bool {
        self.text() == BLANK
    }

    pub fn get(&self, pointer: &str) -> Value {
        let all = self.document.value().unwrap_or_default();
        all.pointer(pointer).cloned().unwrap_or_default()
    }

    pub fn has_other_hooks(&self, event: &str) -> bool {
        let groups = self.get(&format!("/hooks/{event}"));
        let mut all = list(&groups).iter().flat_map(handlers);
        all.any(|handler| own_arguments(handler).is_none())
    }

    /// Makes `group` the only toolgate hook for `event` with this `--below`. Returns whether that was a change.
    pub fn set_hook(
        &mut self,
        event: &str,
        below: Option<&str>,
        group: Option<&Value>,
    ) -> Result<bool> {
        let is_meant = |handler: &Value| {
            own_arguments(handler).is_some_and(|words| {
                words
                    .iter()
                    .skip_while(|it| *it != "--below")
                    .nth(1)
                    .map(String::as_str)
                    == below
            })
        };
        let groups = self.get(&format!("/hooks/{event}"));
        let found = list(&groups).iter().enumerate();
        let found: Vec<_> = found
            .filter(|(_, it)| handlers(it).iter().any(is_meant))
            .collect();
        if found.iter().map(|(_, it)| *it).eq(group) {
            return Ok(false);
        }
        for (index, old) in found.into_iter().rev() {
            let index = index.to_string();
            if handlers(old).iter().all(is_meant) {
                self.document.remove(&["hooks", event, &index])?;
                continue;
            }
            for (place, _) in handlers(old)
                .iter()
                .enumerate()
                .rev()
                .filter(|(_, it)| is_meant(it))
            {
                self.document
                    .remove(&["hooks", event, &index, "hooks", &place.to_string()])?;
            }
        }
        match group {
            Some(group) => self.add(["hooks", event], group)?,
            None => self.prune(["hooks", event])?,
        }
        Ok(true)
    }

    /// Makes `rules` the `ask` rules that toolgate keeps for this `--below`. Returns whether that was a change.
    pub fn set_asks(&mut self, below: Option<&str>, rules: &[String]) -> Result<bool> {
        let (old, new) = (self.get("/permissions/ask"), own_asks::block(below, rules));
        let mut blocks = own_asks::find(list(&old)).into_iter();
        let found = blocks.find(|it| own_asks::is_for(below, list(&old).get(it.start)));
        let found = found.unwrap_or_default();
        if list(&old).get(found.clone()) == Some(&new) {
            return Ok(false);
        }
        for index in found.rev() {
            self.document
                .remove(&["permissions", "ask", &index.to_string()])?;
        }
        for rule in &new {
            self.add(["permissions", "ask"], rule)?;
        }
        self.prune(["permissions", "ask"])?;
        Ok(true)
    }

    /// Adds to the list `name` in the object `outer`, and makes those if they are missing.
    fn add(&mut self, [outer, name]: [&str; 2], item: &Value) -> Result<()> {
        match self.document.value()?.get(outer).map(Value::as_object) {
            None => self.document.push(&[], Some(outer), &json!({name: [item]})),
            Some(None) => bail!("`{outer}` is not an object"),
            Some(Some(lists)) => match lists.get(name) {
                None => self.document.push(&[outer], Some(name), &json!([item])),
                Some(Value::Array(_)) => self.document.push(&[outer, name], None, item),
                Some(_) => bail!("`{outer}.{name}` is not a list"),
            },
        }
    }

    /// Removes the list at `path`, and then the object around it, if each is empty even of comments.
    fn prune(&mut self, path @ [outer, _]: [&str; 2]) -> Result<()> {
        for path in [&path[..], &[outer]] {
            if self.document.is_hollow(path) {
                self.document.remove(path)?;
            }
        }
        Ok(())
    }
}

fn handlers(group: &Value) -> &[Value] {
    list(group.get("hooks").unwrap_or_default())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// If `handler` runs `toolgate hook`, its words. toolgate may have been installed elsewhere when it was written.
fn own_arguments(handler: &Value) -> Option<Vec<String>> {
    let command = handler.get("command")?.as_str()?;
    let words: Vec<_> = match list(handler.get("args").unwrap_or_default()) {
        [] => {
            let line = Line::parse(command);
            line.commands()
                .next()?
                .words()
                .iter()
                .map(Word::text)
                .map(String::from)
                .collect()
        }
        args => [command]
            .into_iter()
            .chain(args.iter().filter_map(Value::as_str))
            .map(String::from)
            .collect(),
    };
    let is_toolgate = |program: &Path| {
        program.ends_with("toolgate") || std::env::current_exe().is_ok_and(|own| own == program)
    };
    matches!(words.as_slice(), [program, first, ..] if first == "hook" && is_toolgate(program.as_ref())).then_some(words)
}
