//! The report as one HTML page, with its styles and charts inline so that it loads nothing else.
//!
//! The run's *verdict* is its outcome ("pass", "miss" or "no verdict"), with the reasons. A miss is a broken limit,
//! too many failed turns, or a result worse than the baseline's. The markup is in maud's syntax,
//! where `p.muted` is a `p` of the class `muted`.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts::{self, Chart};
use super::data::Report;
use super::summary::{self, Table};

impl Report {
    /// Renders the page. Text from the provider under test, such as its error messages, is escaped.
    pub fn html(&self) -> String {
        let outcome = self.verdict.outcome.to_string();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                link rel="icon" href="data:,";
                title { "Load test: " (outcome) }
                style { (PreEscaped(include_str!("report.css"))) }
                main {
                    h1 { "Load test" }
                    p.muted { "greenroom " (self.version) ", " (self.finished_at.strftime("%F %R UTC")) }
                    div class={ "verdict " (outcome.replace(' ', "-")) } {
                        strong { (outcome) }
                        @for reason in &self.verdict.reasons { p { (reason) } }
                    }
                    // `summary` has the labelled lines and the tables that the terminal's report shows too.
                    dl { @for line in summary::lines(self) { dt { (line.label) } dd { (line.text) } } }
                    @for table in summary::tables(self) { (table_markup(&table)) }
                    div.charts { @for chart in charts::for_report(self) { (chart_markup(&chart)) } }
                }
            }
        };
        page.into_string()
    }
}

fn table_markup(Table { title, heading, rows }: &Table) -> Markup {
    html! {
        h2 { (title) }
        div.wide tabindex="0" {
            table {
                thead { tr { @for name in *heading { th { (name) } } } }
                tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
            }
        }
    }
}

/// Renders a chart under its title and legend.
fn chart_markup(chart: &Chart) -> Markup {
    html! {
        figure {
            figcaption {
                strong { (chart.title) }
                @for (series, colour) in chart.series.iter().zip(charts::COLOURS) {
                    span { i style={ "background: rgb(" (colour.0) "," (colour.1) "," (colour.2) ")" } {} (series.name) }
                }
            }
            div role="img" aria-label=(chart.title) { (PreEscaped(chart.svg().unwrap_or_default())) }
        }
    }
}
