//! The loopback servers that stand for an API.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::{World, json_lines};

/// A process that a test started, which ends with the test.
pub struct Started(Child);

impl Started {
    /// Starts a program, and waits for the first line that it prints.
    pub fn until_it_prints(command: &mut Command) -> (Self, String) {
        let mut started = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(started.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        (started, line.trim().to_owned())
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `server.py`.
pub struct Server {
    pub host: String,
    pub url: String,
    pub folder: PathBuf,
    _process: Started,
}

impl Server {
    /// For `https`, the world is told of an authority that its system does not know.
    pub fn start(world: &mut World, scheme: &str) -> Self {
        let folder = tempfile::tempdir_in(&world.outside).unwrap().keep();
        let is_tls = scheme == "https";
        if is_tls && !world.outside.join("ca.pem").exists() {
            world.sh("cd ../../outside
                new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
                $new -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
                $new -subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
                    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE");
            world
                .env
                .insert("SSL_CERT_FILE".into(), world.outside.join("ca.pem").into());
        }
        let mut python = world.command("/usr/bin/python3");
        python
            .args(["-c", include_str!("server.py")])
            .arg(&folder)
            .args(is_tls.then_some("tls"));
        let (_process, port) = Started::until_it_prints(&mut python);
        let host = format!("localhost:{port}");
        Self {
            url: format!("{scheme}://{host}"),
            host,
            folder,
            _process,
        }
    }

    /// Each request's headers, and its `line`.
    pub fn seen(&self) -> Vec<Value> {
        json_lines(&fs::read_to_string(self.folder.join("seen")).unwrap_or_default())
    }

    /// One header of each request; empty where there was none.
    pub fn field(&self, name: &str) -> Vec<String> {
        self.seen()
            .iter()
            .map(|request| request[name].as_str().unwrap_or("").to_owned())
            .collect()
    }

    /// Grants it, with `API_TOKEN`.
    pub fn grants(&self, only: &str) -> String {
        format!(
            "net \"{0}\" {only}\nsecret \"API_TOKEN\" for \"{0}\"",
            self.host
        )
    }
}
