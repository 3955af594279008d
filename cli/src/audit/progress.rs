//! Reading a log for a person: with progress on a terminal, and a warning for each damaged line.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use toolgate_engine::audit::Reader;
use toolgate_engine::history::Walk;

use crate::style;

/// Takes the bytes read so far, and draws a bar on stderr if that is a terminal and the work is
/// not over at once. Dropping it clears the bar.
pub fn bar(reader: &Reader) -> impl FnMut(u64) + use<> {
    let (started, total, mut bar) = (Instant::now(), reader.progress().1, None);
    move |bytes| {
        if started.elapsed() < Duration::from_millis(300) {
            return;
        }
        let bar = bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{bar:40} {bytes} of {total_bytes}");
            ProgressBar::new(total)
                .with_style(style.unwrap_or(ProgressStyle::default_bar()))
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_position(bytes);
    }
}

pub fn walk(reader: Reader) -> Walk {
    let bar = bar(&reader);
    Walk::over(reader)
        .on_progress(bar)
        .on_warning(style::warning)
}
