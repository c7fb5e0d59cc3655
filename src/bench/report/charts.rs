//! The line charts of the HTML report. They plot metrics against load, time and turn number, as SVG.
//!
//! A *load step* is one stage of a load test, at one number of users or one rate. `ttft` is the time to first
//! token, and `itl` is the inter-token latency, the gap between tokens. A *good* turn is one that completed within
//! every `--slo` limit on latency, and *goodput* is good turns a second. The charts over time and by turn number
//! show one load step, that of `Report::metrics`.

use plotters::prelude::{ChartBuilder, Color, IntoDrawingArea, IntoFont, LineSeries, RGBColor, SVGBackend};

use super::data::Report;
use crate::bench::histogram::Quantiles;
use crate::bench::metrics::{Load, LoadStepMetrics};

/// The colours of a chart's series, in order.
pub const COLOURS: [RGBColor; 3] = [RGBColor(32, 150, 104), RGBColor(214, 138, 30), RGBColor(208, 72, 88)];
/// The colour of the axes, their labels and the grid.
const AXIS_COLOUR: RGBColor = RGBColor(125, 137, 130);
/// A series with more points than this is drawn without a dot at each point.
const MAX_DOTS: usize = 30;
/// A chart's width and height, in pixels.
const CHART_SIZE: (u32, u32) = (460, 250);
/// The least length of an axis, so that its range is never empty.
const MIN_AXIS_SPAN: f64 = 0.001;
/// The y axis reaches this many times the highest point, to leave room above that point.
const Y_HEADROOM: f64 = 1.08;
const MAX_X_TICKS: f64 = 7.0;
/// The number of ticks on an x axis that spans less than 1.
const SHORT_AXIS_TICKS: usize = 4;

pub struct Chart {
    pub title: &'static str,
    x_label: &'static str,
    /// From one to three series.
    pub series: Vec<Series>,
}

/// One line of a chart.
pub struct Series {
    pub name: &'static str,
    /// Pairs of x and y.
    points: Vec<(f64, f64)>,
}

/// Returns the charts of `report`, without those that would have fewer than two points.
pub fn for_report(report: &Report) -> Vec<Chart> {
    let mut charts = charts_by_load(report);
    charts.extend(charts_over_time(&report.metrics));
    charts.extend(charts_by_turn_number(&report.metrics));
    charts.retain(|chart| chart.series[0].points.len() > 1);
    charts
}

fn charts_by_load(report: &Report) -> Vec<Chart> {
    let mut steps = Vec::new();
    for step in &report.steps {
        let x = match step.metrics.load {
            Load::Users(count) => f64::from(count),
            Load::Rate(rate) => rate,
        };
        steps.push((x, &step.metrics));
    }
    steps.sort_by(|(one, _), (other, _)| one.total_cmp(other));
    let x_label = match report.metrics.load {
        Load::Users(_) => "users",
        Load::Rate(_) => "conversations a second",
    };
    let chart = |title, series| Chart { title, x_label, series };
    vec![
        chart("First token by load, ms", percentile_series(&steps, |step| step.ttft_ms)),
        chart("Gap between tokens by load, ms", percentile_series(&steps, |step| step.itl_ms)),
        chart(
            "Output tokens a second by load",
            vec![series("tokens", &steps, |step| Some(step.output_tokens_per_s))],
        ),
        chart(
            "Turns a second by load",
            vec![
                series("good", &steps, |step| Some(step.goodput)),
                series("completed", &steps, |step| Some(step.turns_per_s)),
            ],
        ),
    ]
}

fn charts_over_time(metrics: &LoadStepMetrics) -> Vec<Chart> {
    // `from_s` is when an interval begins, in seconds into the load step, and `seconds` is its length.
    let intervals: Vec<_> = metrics.over_time.iter().map(|interval| (interval.from_s, interval)).collect();
    // The last interval may be very short, and a rate over so short a time is noise. Rates leave it out if it is
    // under half the usual length.
    let mut long_intervals = intervals.clone();
    long_intervals.retain(|(_, interval)| interval.seconds * 2.0 >= metrics.over_time[0].seconds);
    let chart = |title, series| Chart { title, x_label: "seconds", series };
    vec![
        chart("First token over time, ms", percentile_series(&intervals, |row| row.latencies.ttft_ms)),
        chart("Gap between tokens over time, ms", percentile_series(&intervals, |row| row.latencies.itl_ms)),
        chart(
            "Output tokens a second over time",
            vec![series("tokens", &long_intervals, |row| Some(row.output_tokens_per_s))],
        ),
        chart(
            "Turns a second over time",
            vec![
                series("good", &long_intervals, |row| Some(row.turns.good as f64 / row.seconds)),
                series("completed", &long_intervals, |row| Some(row.turns.completed as f64 / row.seconds)),
                series("failed", &long_intervals, |row| Some(row.turns.failed as f64 / row.seconds)),
            ],
        ),
    ]
}

/// Charts against a turn's position in its conversation.
fn charts_by_turn_number(metrics: &LoadStepMetrics) -> Vec<Chart> {
    let turns: Vec<_> = metrics.by_turn.iter().map(|row| (row.turn as f64, &row.latencies)).collect();
    let chart = |title, series| Chart { title, x_label: "turn", series };
    vec![
        chart("First token by turn, ms", percentile_series(&turns, |latencies| latencies.ttft_ms)),
        chart("Whole turn by turn, ms", percentile_series(&turns, |latencies| latencies.turn_ms)),
    ]
}

/// Makes a series from rows that are paired with their x. A row for which `y_of` gives `None` has no point.
fn series<T>(name: &'static str, rows: &[(f64, &T)], y_of: impl Fn(&T) -> Option<f64>) -> Series {
    let mut points = Vec::new();
    for &(x, row) in rows {
        if let Some(y) = y_of(row) {
            points.push((x, y));
        }
    }
    Series { name, points }
}

/// Makes a series for each of p50, p90 and p99.
fn percentile_series<T>(rows: &[(f64, &T)], quantiles_of: impl Fn(&T) -> Quantiles) -> Vec<Series> {
    vec![
        series("p50", rows, |row| quantiles_of(row).p50),
        series("p90", rows, |row| quantiles_of(row).p90),
        series("p99", rows, |row| quantiles_of(row).p99),
    ]
}

impl Chart {
    /// Draws the chart. The SVG has only numbers and this file's labels, so it needs no escaping.
    pub fn svg(&self) -> anyhow::Result<String> {
        let mut min_x = f64::MAX;
        let mut max_x = 0.0_f64;
        let mut max_y = MIN_AXIS_SPAN;
        for &(x, y) in self.series.iter().flat_map(|series| &series.points) {
            min_x = min_x.min(x);
            max_x = max_x.max(x);
            max_y = max_y.max(y);
        }
        let x_span = max_x - min_x;
        // No more ticks than whole numbers, so that an axis of users or turns shows no fractions.
        let x_ticks = if x_span >= 1.0 { (x_span + 1.0).min(MAX_X_TICKS) as usize } else { SHORT_AXIS_TICKS };
        // Rounds to three decimals.
        let format_tick = |value: &f64| ((value * 1000.0).round() / 1000.0).to_string();

        let mut svg = String::new();
        // The drawing area borrows `svg` until the end of this block.
        {
            let area = SVGBackend::with_string(&mut svg, CHART_SIZE).into_drawing_area();
            let mut chart = ChartBuilder::on(&area)
                .margin(12)
                .x_label_area_size(36)
                .y_label_area_size(48)
                .build_cartesian_2d(min_x..max_x.max(min_x + MIN_AXIS_SPAN), 0.0..max_y * Y_HEADROOM)?;
            chart
                .configure_mesh()
                .disable_x_mesh()
                .max_light_lines(0)
                .bold_line_style(AXIS_COLOUR.mix(0.2))
                .axis_style(AXIS_COLOUR.mix(0.5))
                .x_labels(x_ticks)
                .y_labels(6)
                .x_label_formatter(&format_tick)
                .y_label_formatter(&format_tick)
                .x_desc(self.x_label)
                .label_style(("sans-serif", 15).into_font().color(&AXIS_COLOUR))
                .draw()?;
            // Drawing in reverse puts the first series on top.
            for (series, colour) in self.series.iter().zip(COLOURS).rev() {
                let dot_size = if series.points.len() <= MAX_DOTS { 2 } else { 0 };
                let line = LineSeries::new(series.points.clone(), colour.filled().stroke_width(2));
                chart.draw_series(line.point_size(dot_size))?;
            }
            area.present()?;
        }
        Ok(svg)
    }
}
