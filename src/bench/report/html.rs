//! The report as one page that needs nothing else.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts::{self, Chart};
use super::{Report, Table};

impl Report {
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
                    dl { @for (name, fact) in self.facts() { dt { (name) } dd { (fact) } } }
                    @for own in self.tables() { (table(&own)) }
                    div.charts { @for own in charts::of(self) { (figure(&own)) } }
                }
            }
        };
        page.into_string()
    }
}

fn table(Table { title, rows }: &Table) -> Markup {
    html! {
        h2 { (title) }
        div.wide tabindex="0" {
            table {
                thead { tr { @for name in &rows[0] { th { (name) } } } }
                tbody { @for row in &rows[1..] { tr { @for cell in row { td { (cell) } } } } }
            }
        }
    }
}

fn figure(chart: &Chart) -> Markup {
    html! {
        figure {
            figcaption {
                strong { (chart.title) }
                @for (line, colour) in chart.lines.iter().zip(charts::COLOURS) {
                    span { i style={ "background: rgb(" (colour.0) "," (colour.1) "," (colour.2) ")" } {} (line.name) }
                }
            }
            div role="img" aria-label=(chart.title) { (PreEscaped(chart.svg().unwrap_or_default())) }
        }
    }
}
