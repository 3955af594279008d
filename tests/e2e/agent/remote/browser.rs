//! Chromium at a phone's size, driven over the DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Remote;
use crate::support::{PATIENCE, World, until};

/// The protocol is on descriptors 3 and 4. As root, Chromium starts only without its own sandbox.
const LAUNCH: &str = r#"((EUID)) || set -- --no-sandbox
exec chromium "$@" --headless --remote-debugging-pipe --user-data-dir="$HOME/browser" --no-first-run \
    --disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync \
    --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' 3<&0 4>&1 >/dev/null 2>&1"#;

/// Finds what can be pressed or typed in by its accessible name, and gives its middle.
/// `window.missed` then says that it has not been clicked.
const LOCATE: &str = r#"(name) => {
    const nameOf = (it) => it.ariaLabel ?? (it.labels?.[0] ?? it).innerText;
    const isIt = (it) => it && nameOf(it).trim().startsWith(name);
    const KINDS = "a, button, input, textarea, summary";
    const all = [...(document.querySelector("dialog[open]") ?? document).querySelectorAll(KINDS)];
    const found = all.find((it) => it.checkVisibility() && !it.matches(":disabled") && isIt(it));
    window.missed = true;
    addEventListener("click", ({ target }) => (window.missed = !isIt(target.closest(KINDS))), { once: true, capture: true });
    found?.scrollIntoView({ block: "center" });
    const { x = 0, y = 0, width = 0, height = 0 } = found?.getBoundingClientRect() ?? {};
    const middle = { x: x + width / 2, y: y + height / 2 };
    return found?.contains(document.elementFromPoint(middle.x, middle.y)) && middle;
}"#;

/// Browsers are heavy, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

pub struct Browser {
    process: Child,
    commands: ChildStdin,
    messages: Receiver<Value>,
    page: Value,
    calls: u64,
    /// The page's uncaught errors, and its breaches of the content policy.
    faults: Vec<Value>,
    _turn: MutexGuard<'static, ()>,
}

impl Browser {
    /// A browser that has been paired as `Pixel`.
    pub fn paired(remote: &Remote<'_>, flags: &[&str]) -> Self {
        let mut browser = Self::start(remote.world);
        let (mut terminal, secret) = remote.invite(flags);
        browser.open(&format!("{}#/pair/{secret}", remote.url()));
        browser.fill("Its name", "Pixel");
        assert_eq!(browser.eval("location.hash"), "");
        browser.press("Pair");
        terminal.read_past("\"Pixel\" wants to pair");
        terminal.read_past("show ");
        browser.see(&terminal.read_past("?"));
        terminal.enter("y");
        browser.wait("document.body.classList.contains('live')");
        browser
    }

    fn start(world: &World) -> Self {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut command = world.command("bash");
        let command = command.args(["-c", LAUNCH]).stdin(Stdio::piped());
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, messages)) = (process.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            for message in BufReader::new(output).split(0).map_while(Result::ok) {
                let _ = sender.send(serde_json::from_slice(&message).unwrap());
            }
        });
        let mut browser = Self {
            commands: process.stdin.take().unwrap(),
            process,
            messages,
            page: Value::Null,
            calls: 0,
            faults: Vec::new(),
            _turn,
        };
        let mut target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        target["flatten"] = true.into();
        browser.page = browser.call("Target.attachToTarget", target)["sessionId"].take();
        let phone = json!({"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": true});
        browser.call("Emulation.setDeviceMetricsOverride", phone);
        browser.call(
            "Emulation.setFocusEmulationEnabled",
            json!({"enabled": true}),
        );
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser
    }

    /// The result, which is null if the call failed, as it does while a page loads.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if !self.page.is_null() {
            call["sessionId"] = self.page.clone();
        }
        write!(self.commands, "{call}\0").expect("Chromium is installed, and runs");
        loop {
            let mut message = self
                .messages
                .recv_timeout(PATIENCE)
                .expect("Chromium answers");
            if message["id"] == self.calls {
                return message["result"].take();
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.faults.push(message);
            }
        }
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    pub fn eval(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        self.call("Runtime.evaluate", params)["result"]["value"].clone()
    }

    /// Waits until an expression is neither false nor null.
    #[track_caller]
    pub fn wait(&mut self, expression: &str) -> Value {
        let start = Instant::now();
        loop {
            let value = self.eval(expression);
            assert!(self.faults.is_empty(), "{:?}", self.faults);
            if !value.is_null() && value != false {
                return value;
            }
            assert!(
                start.elapsed() < PATIENCE,
                "never {expression}, on:\n{}",
                self.text()
            );
            std::thread::sleep(Duration::from_millis(30));
        }
    }

    pub fn text(&mut self) -> String {
        let text = self.eval("document.body.innerText");
        text.as_str().unwrap_or_default().to_owned()
    }

    /// Waits until the page shows `text`, and checks that nothing is off the side of the screen.
    #[track_caller]
    pub fn see(&mut self, text: &str) {
        self.wait(&format!(
            "document.body.innerText.includes({})",
            json!(text)
        ));
        let spills =
            "[...document.querySelectorAll('body, .scroller')].some((it) => it.scrollWidth > 390)";
        assert_eq!(self.eval(spills), false, "the page is too wide");
    }

    #[track_caller]
    pub fn see_no(&mut self, text: &str) {
        self.wait(&format!(
            "!document.body.innerText.includes({})",
            json!(text)
        ));
    }

    pub fn can_press(&mut self, name: &str) -> bool {
        self.eval(&format!("({LOCATE})({})", json!(name)))
            .is_object()
    }

    /// Presses it on the screen, once it can be pressed. A page that is redrawn just then can
    /// move or replace it, so a press that missed is made again.
    #[track_caller]
    pub fn press(&mut self, name: &str) {
        until(&format!("a press reaches {name}"), || {
            let at = self.wait(&format!("({LOCATE})({})", json!(name)));
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({"type": kind, "x": at["x"], "y": at["y"], "button": "left", "clickCount": 1});
                self.call("Input.dispatchMouseEvent", event);
            }
            self.eval("window.missed") != true
        });
    }

    #[track_caller]
    pub fn fill(&mut self, name: &str, text: &str) {
        self.press(name);
        self.eval("document.activeElement.select()");
        self.call("Input.insertText", json!({"text": text}));
    }

    /// Presses Tab or Enter.
    pub fn key(&mut self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event);
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Closed in good order, it leaves no process writing to its profile.
        let _ = write!(
            self.commands,
            "{}\0",
            json!({"id": 0, "method": "Browser.close"})
        );
        while self.messages.recv_timeout(Duration::from_secs(5)).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
