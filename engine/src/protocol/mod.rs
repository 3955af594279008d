//! The JSON Lines protocol of `toolgate exec`: `tool_use` blocks in, `tool_result` blocks out.
//!
//! [`serve`] reads [`Incoming`] messages and hands [`Outgoing`] ones to a [`Sink`]. With a
//! [`PeerApprover`], the program at the other end answers requests for approval too.
//! `docs/exec.md` describes the messages, and so does [`schema`].

mod approver;
mod lines;
mod message;
mod schema;
mod session;

pub use approver::PeerApprover;
pub use lines::{Line, LineError, read_lines};
pub use message::{Bytes, Hello, Incoming, Labelled, Outgoing, Sink, VERSION};
pub use schema::schema;
pub use session::{ServeError, serve};

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::sync::Mutex;

    use crate::{Engine, Options, Setup};

    #[tokio::test]
    async fn a_host_serves_the_protocol_on_streams_of_its_own() {
        let (home, project) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(project.path().join("note"), "hello").unwrap();
        let options = Options {
            workspace: Some(project.path().into()),
            ..Options::default()
        };
        let setup = Setup::load_in(&options, vec![("HOME".into(), home.path().into())]).unwrap();
        let engine = Engine::builder(setup).build().unwrap();
        let path = project.path().join("note");
        let call =
            json!({"type": "tool_use", "id": "1", "name": "Read", "input": {"file_path": path}});
        let input = std::io::Cursor::new(format!("nonsense\n{call}\n"));

        let sink = Mutex::new(Vec::new());
        super::serve(&engine, input, &sink, None).await.unwrap();

        let output = String::from_utf8(sink.into_inner()).unwrap();
        let lines: Vec<Value> = output.lines().map(|it| it.parse().unwrap()).collect();
        assert_eq!(
            lines[0]["message"],
            "line 1: expected one JSON object on each line"
        );
        assert_eq!(lines[1]["tool_use_id"], "1");
        assert!(
            lines[1]["content"].to_string().contains("hello"),
            "{output}"
        );
    }
}
