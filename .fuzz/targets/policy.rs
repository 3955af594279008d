//! Any text loads or gives an error that can be shown, and formatting changes no verdict.
#![no_main]

use toolgate_policy::{Layer, Places, Policy, Source, Sources, format};

fn outcomes(text: &str) -> Result<String, String> {
    let places = Places {
        workspace: "/nowhere/app".into(),
        home: "/nowhere".into(),
    };
    let policy = Policy::load(&Sources::single(text, places)).map_err(|error| error.to_string())?;
    let failed: Vec<_> = policy
        .run_tests()
        .iter()
        .map(|test| test.failures.len())
        .collect();
    Ok(format!("{} {failed:?}", policy.default_decision().0))
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let formatted = |text| format(&Source::new("policy", text, Layer::Trusted));
    let loaded = outcomes(text);
    if let Ok(once) = formatted(text) {
        assert_eq!(formatted(&once).ok().as_ref(), Some(&once));
        assert_eq!(loaded.ok(), outcomes(&once).ok());
    }
});
