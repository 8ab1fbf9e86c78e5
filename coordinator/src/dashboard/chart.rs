//! Stacked columns over time, as inline SVG.

use std::time::Duration;

use maud::{Markup, html};

use super::{widgets::Tone, words};

pub const COLUMNS: usize = 60;

pub struct Chart<'a> {
    pub title: &'a str,
    /// From the bottom up, each with the figure that stands beside its name.
    pub series: [(&'a str, Tone, i64); 3],
    /// The latest first.
    pub columns: [[i64; 3]; COLUMNS],
    /// The time that one column covers.
    pub step: Duration,
    /// Whether the values are levels, drawn without gaps, rather than counts.
    pub levels: bool,
}

impl Chart<'_> {
    pub fn draw(&self) -> Markup {
        let peak = self.columns.iter().map(|column| column.iter().sum()).max().unwrap_or(0);
        let step = self.step.as_millis() as i64;
        let ago = |columns: usize| words::relative(-step * columns as i64);
        let per =
            if self.levels { String::new() } else { format!(" in {}", words::duration(step)) };
        html! {
            figure.chart {
                figcaption {
                    b { (self.title) }
                    @for (name, tone, figure) in self.series {
                        span.key.(tone).zero[figure == 0] {
                            (words::number(figure)) " " (name)
                        }
                    }
                }
                svg viewBox={ "0 0 " (COLUMNS) " 100" } preserveAspectRatio="none" aria-hidden="true" {
                    @for (age, values) in self.columns.iter().enumerate() {
                        @if *values != [0; 3] {
                            g { title { (ago(age)) ": " (self.in_words(values)) } (self.column(age, values, peak)) }
                        }
                    }
                }
                div.axis {
                    span { (ago(COLUMNS)) }
                    @if peak > 0 { span { "peak " (words::number(peak)) (per) } }
                    span { "now" }
                }
            }
        }
    }

    fn in_words(&self, values: &[i64; 3]) -> String {
        let each = self.series.iter().zip(values);
        let each = each.map(|((name, ..), value)| format!("{} {name}", words::number(*value)));
        each.collect::<Vec<_>>().join(", ")
    }

    fn column(&self, age: usize, values: &[i64; 3], peak: i64) -> Markup {
        // One failure among thousands of calls must still be seen.
        let heights =
            values.map(|it| if it > 0 { (92.0 * it as f64 / peak as f64).max(3.0) } else { 0.0 });
        let top = |index: usize| 100.0 - heights[..=index].iter().sum::<f64>();
        html! {
            @for (index, (_, tone, _)) in self.series.iter().enumerate() {
                @if values[index] > 0 {
                    rect.(tone) x=(COLUMNS - 1 - age) width=(if self.levels { "1" } else { "0.75" })
                        y=(format!("{:.1}", top(index))) height=(format!("{:.1}", heights[index])) {}
                }
            }
        }
    }
}
