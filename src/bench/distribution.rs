//! Probability distributions, for sizes and times that vary. In `--help`, a distribution is a `SPREAD`.

use std::fmt;
use std::time::Duration;

use rand::{Rng, RngExt};
use rand_distr::{Exp1, StandardNormal};

use super::parse;

/// A distribution of token counts, or of times in seconds.
#[derive(Clone, Debug)]
pub struct Distribution {
    shape: Shape,
    /// The distribution as the person wrote it, for the report.
    written: String,
}

/// The kind of distribution, with its parameters. A fixed value is a uniform range with equal ends.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Uniform { low: f64, high: f64 },
    Normal { mean: f64, deviation: f64 },
    LogNormal { mean: f64, deviation: f64 },
    Exponential { mean: f64 },
}

impl Distribution {
    /// Parses `N`, `LOW..HIGH`, `normal:MEAN,SD`, `lognormal:MEAN,SD` or `exp:MEAN`. `parse_number` reads
    /// each number with its unit.
    pub fn parse(text: &str, parse_number: impl Fn(&str) -> Result<f64, String>) -> Result<Self, String> {
        let (name, rest) = text.split_once(':').unwrap_or(("", text));
        let separator = if name.is_empty() { ".." } else { "," };
        let numbers =
            rest.split(separator).map(|part| parse_number(part.trim())).collect::<Result<Vec<_>, _>>()?;
        let shape = match (&*name.trim().to_lowercase(), &numbers[..]) {
            ("", &[only]) => Shape::Uniform { low: only, high: only },
            ("", &[low, high]) if low <= high => Shape::Uniform { low, high },
            ("normal", &[mean, deviation]) => Shape::Normal { mean, deviation },
            ("lognormal", &[mean, deviation]) if mean > 0.0 => Shape::LogNormal { mean, deviation },
            ("exp", &[mean]) => Shape::Exponential { mean },
            _ => return Err("write N, LOW..HIGH, normal:MEAN,SD, lognormal:MEAN,SD or exp:MEAN".into()),
        };
        Ok(Self { shape, written: text.trim().into() })
    }

    /// Parses a distribution of times, such as `2s` or `exp:500ms`.
    pub fn parse_times(text: &str) -> Result<Self, String> {
        Self::parse(text, |part| parse::duration(part).map(|time| time.as_secs_f64()))
    }

    /// A distribution that always gives `value`.
    pub fn fixed(value: f64) -> Self {
        Self { shape: Shape::Uniform { low: value, high: value }, written: value.to_string() }
    }

    /// Draws a value. It is never negative, and never over 100 times the mean, or the top of a uniform range.
    pub fn sample(&self, random: &mut impl Rng) -> f64 {
        let mut normal = || random.sample::<f64, _>(StandardNormal);
        let (value, scale) = match self.shape {
            Shape::Normal { mean, deviation } => (mean + deviation * normal(), mean),
            Shape::LogNormal { mean, deviation } => {
                // The mean and deviation are those of the samples. Convert them to those of the logarithm.
                let variance = (deviation / mean).powi(2).ln_1p();
                (mean * (variance.sqrt() * normal() - variance / 2.0).exp(), mean)
            }
            Shape::Exponential { mean } => (mean * random.sample::<f64, _>(Exp1), mean),
            Shape::Uniform { low, high } => (random.random_range(low..=high), high),
        };
        value.clamp(0.0, 100.0 * scale)
    }

    /// Draws a whole number of at least 1.
    pub fn sample_count(&self, random: &mut impl Rng) -> u32 {
        (self.sample(random).round() as u32).max(1)
    }

    /// Draws a number of seconds.
    pub fn sample_time(&self, random: &mut impl Rng) -> Duration {
        Duration::from_secs_f64(self.sample(random))
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn each_shape_has_the_mean_and_deviation_that_it_is_given() {
        for (text, deviation) in [
            ("100", 0.0),
            ("50..150", 28.9),
            ("Normal: 100, 20", 20.0),
            ("lognormal:100,60", 60.0),
            ("exp:100", 100.0),
        ] {
            let distribution = Distribution::parse(text, |part| Ok(part.parse().unwrap())).unwrap();
            let mut random = rand::rngs::StdRng::seed_from_u64(1);
            let samples: Vec<_> = (0..20_000).map(|_| distribution.sample(&mut random)).collect();
            let average = |of: &dyn Fn(&f64) -> f64| samples.iter().map(of).sum::<f64>() / 20_000.0;
            assert!((average(&|x| *x) - 100.0).abs() < 3.0, "{text}");
            assert!((average(&|x| (x - 100.0).powi(2)).sqrt() - deviation).abs() < 3.0, "{text}");
        }
    }
}
