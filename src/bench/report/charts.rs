//! Line charts of a report: against load, time and turn number.

use plotters::prelude::*;

use super::Report;
use crate::bench::figures::{Figures, Quantiles, Slice};
use crate::bench::load::Load;

pub const COLOURS: [RGBColor; 3] = [RGBColor(32, 150, 104), RGBColor(214, 138, 30), RGBColor(208, 72, 88)];
const AXES: RGBColor = RGBColor(125, 137, 130);

pub struct Chart {
    pub title: String,
    across: &'static str,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub name: &'static str,
    points: Vec<(f64, f64)>,
}

/// Only those with more than one point.
pub fn of(report: &Report) -> Vec<Chart> {
    let size = |figures: &Figures| match figures.load {
        Load::Users(count) => count.into(),
        Load::Rate(rate) => rate,
    };
    let mut steps: Vec<_> = report.steps.iter().map(|step| (size(&step.figures), &step.figures)).collect();
    steps.sort_by(|one, other| one.0.total_cmp(&other.0));
    let load = if let Load::Users(_) = report.figures.load { "users" } else { "conversations a second" };
    let slices: Vec<_> = report.figures.over_time.iter().map(|slice| (slice.from_s, slice)).collect();
    // A rate over the stub of a slice at the end is noise.
    let whole: Vec<_> =
        slices.iter().copied().filter(|(_, slice)| slice.seconds * 2.0 >= slices[0].1.seconds).collect();
    let depths: Vec<_> =
        report.figures.by_turn.iter().map(|depth| (depth.turn as f64, &depth.latencies)).collect();
    let per_second = |count: u64, slice: &Slice| Some(count as f64 / slice.seconds);
    let chart = |title: &str, across, lines| Chart { title: title.into(), across, lines };
    let charts = [
        chart("First token by load, ms", load, spread(&steps, |own| own.ttft_ms)),
        chart("Gap between tokens by load, ms", load, spread(&steps, |own| own.itl_ms)),
        chart(
            "Output tokens a second by load",
            load,
            vec![line("tokens", &steps, |own| Some(own.output_tokens_per_s))],
        ),
        chart(
            "Turns a second by load",
            load,
            vec![
                line("good", &steps, |own| Some(own.goodput)),
                line("completed", &steps, |own| Some(own.turns_per_s)),
            ],
        ),
        chart("First token over time, ms", "seconds", spread(&slices, |own| own.latencies.ttft_ms)),
        chart("Gap between tokens over time, ms", "seconds", spread(&slices, |own| own.latencies.itl_ms)),
        chart(
            "Output tokens a second over time",
            "seconds",
            vec![line("tokens", &whole, |own| Some(own.output_tokens_per_s))],
        ),
        chart(
            "Turns a second over time",
            "seconds",
            vec![
                line("good", &whole, |own| per_second(own.turns.good, own)),
                line("completed", &whole, |own| per_second(own.turns.completed, own)),
                line("failed", &whole, |own| per_second(own.turns.failed, own)),
            ],
        ),
        chart("First token by turn, ms", "turn", spread(&depths, |own| own.ttft_ms)),
        chart("Whole turn by turn, ms", "turn", spread(&depths, |own| own.turn_ms)),
    ];
    charts.into_iter().filter(|chart| chart.lines[0].points.len() > 1).collect()
}

fn line<T: Copy>(name: &'static str, rows: &[(f64, T)], value: impl Fn(T) -> Option<f64>) -> Line {
    Line { name, points: rows.iter().filter_map(|&(x, row)| Some((x, value(row)?))).collect() }
}

fn spread<T: Copy>(rows: &[(f64, T)], of: impl Fn(T) -> Quantiles) -> Vec<Line> {
    vec![
        line("p50", rows, |row| of(row).p50),
        line("p90", rows, |row| of(row).p90),
        line("p99", rows, |row| of(row).p99),
    ]
}

impl Chart {
    /// It holds only numbers and our own words.
    pub fn svg(&self) -> anyhow::Result<String> {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let (left, right) =
            points().fold((f64::MAX, 0.0_f64), |(left, right), (x, _)| (left.min(*x), right.max(*x)));
        let top = points().fold(0.001_f64, |top, (_, y)| top.max(*y));
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, (460, 250)).into_drawing_area();
            let mut chart = ChartBuilder::on(&area)
                .margin(12)
                .x_label_area_size(36)
                .y_label_area_size(48)
                .build_cartesian_2d(left..right.max(left + 1e-3), 0.0..top * 1.08)?;
            let (font, label) = (("sans-serif", 15).into_font().color(&AXES), |value: &f64| {
                ((value * 1000.0).round() / 1000.0).to_string()
            });
            let ticks = if right - left >= 1.0 { (right - left + 1.0).min(7.0) as usize } else { 4 };
            let mut mesh = chart.configure_mesh();
            mesh.disable_x_mesh().max_light_lines(0).bold_line_style(AXES.mix(0.2)).axis_style(AXES.mix(0.5));
            mesh.x_labels(ticks).y_labels(6).x_label_formatter(&label).y_label_formatter(&label);
            mesh.x_desc(self.across).label_style(font).draw()?;
            for (line, colour) in self.lines.iter().zip(COLOURS).rev() {
                let dots = if line.points.len() <= 30 { 2 } else { 0 };
                chart.draw_series(
                    LineSeries::new(line.points.clone(), colour.filled().stroke_width(2)).point_size(dots),
                )?;
            }
            area.present()?;
        }
        Ok(svg)
    }
}
