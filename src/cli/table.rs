//! How the reporting commands print: aligned columns, times as people say them, or JSON.

use std::fmt::Display;

use comfy_table::presets::NOTHING;
use serde::Serialize;
use syncfleet_shared::{
    observe::reports::{Time, Waiting},
    store::clock,
};

use super::Error;
use crate::terminal::{cut, printable, printable_json, say};

const NONE: &str = "-";
const WIDEST_NOTE: usize = 80;

/// Every cell is made printable here, since many come from params or providers.
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING);
        if !headings.is_empty() {
            table.set_header(headings.iter().map(|heading| heading.to_uppercase()));
        }
        Self(table)
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        self.0.add_row(cells.iter().map(|cell| printable(&cell.to_string().replace('\t', " "))));
    }

    /// With only its first `most` rows, and how many more `--all` would show.
    pub fn render_first(self, most: usize) -> Option<String> {
        let left_out = self.0.row_count().saturating_sub(most);
        if left_out == 0 {
            return self.render();
        }
        let mut short = Self::new(&[]);
        if let Some(header) = self.0.header() {
            short.0.set_header(header.clone());
        }
        short.0.add_rows(self.0.row_iter().take(most).cloned());
        Some(format!("{}\nand {left_out} more, with --all", short.render()?))
    }

    /// `None` if it has no rows.
    pub fn render(mut self) -> Option<String> {
        self.0.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        (!self.0.is_empty()).then(|| self.0.trim_fmt())
    }
}

/// Prints those that exist, with a blank line between them.
pub fn say_sections(sections: impl IntoIterator<Item = Option<String>>) {
    say(sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n"));
}

pub fn say_json(report: &impl Serialize) -> Result<(), Error> {
    say(printable_json(&serde_json::to_string(report).map_err(Error::failed)?));
    Ok(())
}

pub fn or_none(value: Option<impl Display>) -> String {
    value.map_or_else(|| NONE.into(), |value| value.to_string())
}

/// Why something waits, and until when.
pub fn why(Waiting { message, until, .. }: &Waiting) -> String {
    match until {
        Some(until) => format!("{message}; that ends {}", relative(*until)),
        None => message.clone(),
    }
}

/// Cuts a long message to fit a row.
pub fn brief(text: impl Display) -> String {
    cut(text.to_string(), WIDEST_NOTE)
}

/// Such as `3m ago` or `in 2h`.
pub fn relative(Time(time): Time) -> String {
    match time.duration_since(clock::now()).as_secs() {
        0 => "now".into(),
        ahead @ 1.. => format!("in {}", rough(ahead)),
        behind => format!("{} ago", rough(-behind)),
    }
}

/// How long something took, or has taken so far.
pub fn took(Time(start): Time, end: Option<Time>) -> String {
    let span = end.map_or_else(clock::now, |end| end.0).duration_since(start);
    match span.as_millis().max(0) {
        millis @ ..1000 => format!("{millis}ms"),
        ..10_000 => format!("{:.1}s", span.as_secs_f64()),
        _ => rough(span.as_secs()),
    }
}

fn rough(seconds: i64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}
