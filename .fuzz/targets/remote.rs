//! Any bytes are read as requests to the remote page, with a device's token or without. Without
//! one, only the page's own files are served. The server has no session and no workspace, so nothing runs.
#![no_main]

use std::sync::LazyLock;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;
use toolgate_engine::setup::Dirs;
use toolgate_remote::{Address, Devices, Options, Role, Server};

/// In an input, this stands for the paired device's token.
const TOKEN: &str = "$TOKEN";

static SERVER: LazyLock<(Runtime, Server, Devices)> = LazyLock::new(|| {
    // It pairs and revokes devices, which must not be the user's own.
    for name in ["HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"] {
        let is_scratch = std::env::var(name).is_ok_and(|dir| dir.contains("toolgate-fuzz-"));
        assert!(is_scratch, "run this through tests/scripts/fuzz");
    }
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    let server = runtime.block_on(Server::start(Options {
        address: Address {
            listen: ([127, 0, 0, 1], 0).into(),
            url: None,
            tls: None,
        },
        workspaces: Vec::new(),
        program: "/bin/false".into(),
        report: Box::new(|_| {}),
    }));
    let devices = Devices::new(&Dirs::of_this_user().unwrap());
    (runtime, server.unwrap(), devices)
});

thread_local! {
    static PAIRED: std::cell::RefCell<String> = Default::default();
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (runtime, server, devices) = &*SERVER;
    let text = String::from_utf8_lossy(bytes);
    // A subscription with sound keys would be posted to the real service that it names.
    if text.contains("/api/push") {
        return;
    }
    // An earlier input may have unpaired it.
    if devices.list().unwrap().is_empty() {
        PAIRED.set(devices.add("Fuzzer", Role::Control).unwrap().1);
    }
    let request = match text.contains(TOKEN) {
        true => PAIRED.with_borrow(|token| text.replace(TOKEN, token).into_bytes()),
        false => bytes.to_vec(),
    };
    let mut response = Vec::new();
    runtime.block_on(async {
        let (mut ours, theirs) = tokio::io::duplex(8 << 20);
        ours.write_all(&request).await.unwrap();
        // A stream of events has no end, and an unfinished request no answer.
        let pause = std::time::Duration::from_millis(2);
        let _ = tokio::time::timeout(pause, server.converse(theirs)).await;
        ours.read_to_end(&mut response).await.unwrap();
    });
    let response = String::from_utf8_lossy(&response);
    if !text.contains(TOKEN) {
        assert!(!response.contains("text/event-stream") && !response.contains("Fuzzer"));
        assert_eq!(devices.list().unwrap().len(), 1);
    }
});
