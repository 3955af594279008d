//! What the board looks like.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, HighlightSpacing, Paragraph, Row, Table};
use toolgate_agent::background::{Record, State, Topic};
use toolgate_engine::audit::Kind;
use toolgate_engine::visible;

use super::{Board, Diff, Mode, Peek, URGENCY};
use crate::agents::cells;

const HEADINGS: [&str; 6] = ["STATE", "NAME", "ID", "AGE", "DENIALS", "LAST ACTION"];
/// The most rows that the list keeps for itself while a peek is open.
const ROWS_BESIDE_A_PEEK: u16 = 7;

pub(super) fn board(frame: &mut Frame<'_>, board: &mut Board) {
    let rows = u16::try_from(board.rows().len() + 2).unwrap_or(u16::MAX);
    let (list, peek) = match board.mode {
        Mode::Peek(_) | Mode::Diff(_) => (
            Constraint::Length(rows.min(ROWS_BESIDE_A_PEEK).min(frame.area().height / 3)),
            Constraint::Fill(1),
        ),
        _ => (Constraint::Fill(1), Constraint::Length(0)),
    };
    let parts = [
        Constraint::Length(2),
        list,
        peek,
        Constraint::Length(1),
        Constraint::Length(1),
    ];
    let [top, list, peek, line, keys] = Layout::vertical(parts).areas(frame.area());

    frame.render_widget(tally(board), top);
    table(frame, board, list);
    match &mut board.mode {
        Mode::Peek(open) => draw_peek(frame, open, peek),
        Mode::Diff(open) => draw_diff(frame, open, peek),
        _ => {}
    }
    let (label, hints) = prompt(board);
    input(frame, &label, &board.input, line);
    let remark = match (&board.mode, &board.fault) {
        (Mode::Browse, Some(fault)) if board.message.is_empty() => visible(fault),
        _ => visible(&board.message),
    };
    if remark.is_empty() || label.is_empty() {
        frame.render_widget(hints.dim(), keys);
    }
    // A remark goes on the input line if that is unused, and otherwise replaces the hints.
    frame.render_widget(remark.yellow(), if label.is_empty() { line } else { keys });
}

fn colour(state: State) -> Color {
    match state {
        State::Working => Color::Cyan,
        State::Blocked => Color::Yellow,
        State::Done => Color::Green,
        State::Failed => Color::Red,
        State::Stopped => Color::DarkGray,
    }
}

fn tally(board: &Board) -> Line<'static> {
    let mut spans = vec!["toolgate agents".bold()];
    for state in URGENCY {
        let count = board.all.iter().filter(|it| it.state == state).count();
        spans.extend((count > 0).then(|| format!("  {count} {state}").fg(colour(state))));
    }
    if !board.filter.is_empty() {
        spans.push(format!("  filter: {}", visible(&board.filter)).dim());
    }
    spans.into()
}

fn table(frame: &mut Frame<'_>, board: &mut Board, area: Rect) {
    let records = board.rows();
    if records.is_empty() {
        let why = match board.all.is_empty() {
            true => "  No sessions yet. Press n to dispatch one.",
            false => "  No session matches.",
        };
        return frame.render_widget(why.dim(), area);
    }
    let row = |record: &&Record| {
        let [state, name, id, age, denials, action] = cells(record);
        Row::new([
            state.fg(colour(record.state)),
            name.bold(),
            id.dim(),
            age.into(),
            denials.red(),
            action.into(),
        ])
    };
    let names = records.iter().map(|record| Span::raw(&record.name).width());
    let longest = u16::try_from(names.max().unwrap_or(0)).unwrap_or(u16::MAX);
    let name = longest.min(area.width / 4).max(4);
    let widths = [7, name, 8, 4, 9]
        .map(Constraint::Length)
        .into_iter()
        .chain([Constraint::Fill(1)]);
    let table = Table::new(records.iter().map(row), widths)
        .header(Row::new(HEADINGS).dim())
        .column_spacing(2)
        .highlight_symbol("▸ ")
        .highlight_spacing(HighlightSpacing::Always);
    frame.render_stateful_widget(table, area, &mut board.table);
}

/// The frame of the lower pane.
fn pane() -> Block<'static> {
    let lines = Block::new().borders(Borders::TOP | Borders::BOTTOM);
    lines.border_style(Style::new().dim())
}

fn draw_peek(frame: &mut Frame<'_>, peek: &mut Peek, area: Rect) {
    let inner = pane().inner(area);
    let rows = wrap(&peek.text(), inner.width.into());
    let hidden = rows.len().saturating_sub(inner.height.into());
    peek.scroll = peek.scroll.min(hidden);
    let first = match peek.record.waiting {
        Some(_) => peek.scroll,
        None => hidden - peek.scroll,
    };
    peek.is_read |= first == hidden && !inner.is_empty();

    let title = format!("─ {} · {} ", peek.record.name, peek.record.cwd.display());
    let more = match hidden - first {
        0 => String::new(),
        below => format!("─ ↓ {below} more rows "),
    };
    let border = pane().title(visible(&title)).title_bottom(more.yellow());
    let shown = rows.into_iter().skip(first).take(inner.height.into());
    let shown = Vec::from_iter(shown.map(Line::from));
    frame.render_widget(Paragraph::new(shown).block(border), area);
}

fn draw_diff(frame: &mut Frame<'_>, diff: &mut Diff, area: Rect) {
    let border = pane().title(format!("─ {} · changes ", visible(&diff.name)));
    let inner = border.inner(area);
    diff.scroll = diff.scroll.min(diff.text.lines().count().saturating_sub(1));
    let rows = diff.text.lines().skip(diff.scroll).flat_map(|line| {
        let style = match line.chars().next() {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            Some('@') => Style::new().cyan(),
            _ => Style::new(),
        };
        let rows = wrap(line, inner.width.into()).into_iter();
        rows.map(move |row| Line::styled(row, style))
    });
    let shown: Vec<_> = rows.take(inner.height.into()).collect();
    frame.render_widget(Paragraph::new(shown).block(border), area);
}

/// Breaks lines at the edge. `Paragraph` would do so too, but does not tell how many rows that
/// made, and an approval depends on all of them having been seen.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for line in text.replace('\t', "    ").lines() {
        let (mut row, mut used) = (String::new(), 0);
        for letter in line.chars() {
            let size = width_of(letter);
            if used + size > width && !row.is_empty() {
                rows.push(std::mem::replace(&mut row, "  ┆ ".to_owned()));
                used = 4;
            }
            row.push(letter);
            used += size;
        }
        rows.push(row);
    }
    rows
}

fn width_of(letter: char) -> usize {
    Span::raw(&*letter.encode_utf8(&mut [0; 4])).width()
}

/// The label of the line for typing, and the keys that work now.
fn prompt(board: &Board) -> (String, &'static str) {
    let (label, hints) = match &board.mode {
        Mode::Browse => (
            "",
            "space peek  enter attach  d diff  n new  / find  s stop  r respawn  x rm  q quit",
        ),
        Mode::Diff(_) => ("", "↑↓ scroll  esc close"),
        Mode::Filter => ("Filter: ", "enter keep  esc clear"),
        Mode::Dispatch => (
            "Task: ",
            "enter dispatch  !LINE runs one command  esc cancel",
        ),
        Mode::Remove(id) => {
            return (
                format!("Remove {id}, and its worktree if that holds no work? "),
                "y remove  any other key keep",
            );
        }
        Mode::Peek(peek) => {
            let label = match peek.record.waiting.as_ref().map(|ask| &ask.topic) {
                Some(Topic::Approval(request)) if request.suggestion.is_some() => {
                    "Run it? yes, always, no, or say why not: "
                }
                Some(Topic::Approval(request)) if request.kind == Kind::Change => {
                    "Apply it? yes, no, or say why not: "
                }
                Some(Topic::Approval(_)) => "Run it? yes, no, or say why not: ",
                Some(Topic::Question(_)) => "Answer: ",
                None => "Reply: ",
            };
            (label, "enter send, or attach  ↑↓ scroll  esc close")
        }
    };
    (label.to_owned(), hints)
}

/// The end of what has been typed, with the cursor after it.
fn input(frame: &mut Frame<'_>, label: &str, typed: &str, area: Rect) {
    if label.is_empty() {
        return;
    }
    let line = Line::from(vec![label.bold(), visible(typed).into()]);
    let width = u16::try_from(line.width()).unwrap_or(u16::MAX);
    let shift = width.saturating_sub(area.width.saturating_sub(1));
    frame.render_widget(Paragraph::new(line).scroll((0, shift)), area);
    frame.set_cursor_position((area.x + width - shift, area.y));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_loses_no_character_and_fits_wide_ones() {
        let text = "rm -rf 日本語のフォルダ && echo é";
        for width in 6..40 {
            let rows = wrap(text, width);
            assert!(
                rows.iter().all(|row| Span::raw(row).width() <= width),
                "{rows:?}"
            );
            assert_eq!(rows.concat().replace("  ┆ ", ""), text);
        }
    }
}
