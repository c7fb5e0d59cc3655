//! Sizes and times that vary.

use std::fmt;

use rand::{Rng, RngExt};
use rand_distr::{Distribution, Exp1, StandardNormal};

/// In tokens or in seconds. No sample is negative, or over 100 times the mean.
#[derive(Clone, Debug)]
pub struct Spread {
    shape: Shape,
    written: String,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    Uniform { low: f64, high: f64 },
    Normal { mean: f64, deviation: f64 },
    LogNormal { mean: f64, deviation: f64 },
    Exponential { mean: f64 },
}

impl Spread {
    /// `number` reads each of its numbers, with their unit.
    pub fn parse(text: &str, number: impl Fn(&str) -> Result<f64, String>) -> Result<Self, String> {
        let (name, rest) = text.split_once(':').unwrap_or(("", text));
        let separator = if name.is_empty() { ".." } else { "," };
        let numbers = rest.split(separator).map(|part| number(part.trim())).collect::<Result<Vec<_>, _>>()?;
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

    pub fn fixed(value: f64) -> Self {
        Self { shape: Shape::Uniform { low: value, high: value }, written: value.to_string() }
    }

    pub fn sample(&self, random: &mut impl Rng) -> f64 {
        let mut normal = || -> f64 { StandardNormal.sample(random) };
        let (value, mean) = match self.shape {
            Shape::Normal { mean, deviation } => (mean + deviation * normal(), mean),
            Shape::LogNormal { mean, deviation } => {
                let variance = (deviation / mean).powi(2).ln_1p();
                (mean * (variance.sqrt() * normal() - variance / 2.0).exp(), mean)
            }
            Shape::Exponential { mean } => (mean * Distribution::<f64>::sample(&Exp1, random), mean),
            Shape::Uniform { low, high } => (random.random_range(low..=high), high),
        };
        value.clamp(0.0, 100.0 * mean)
    }

    pub fn count(&self, random: &mut impl Rng) -> u32 {
        (self.sample(random).round() as u32).max(1)
    }

    pub fn time(&self, random: &mut impl Rng) -> std::time::Duration {
        std::time::Duration::from_secs_f64(self.sample(random))
    }
}

impl fmt::Display for Spread {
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
            let spread = Spread::parse(text, |part| Ok(part.parse().unwrap())).unwrap();
            let mut random = rand::rngs::StdRng::seed_from_u64(1);
            let samples: Vec<_> = (0..20_000).map(|_| spread.sample(&mut random)).collect();
            let average = |of: &dyn Fn(&f64) -> f64| samples.iter().map(of).sum::<f64>() / 20_000.0;
            assert!((average(&|x| *x) - 100.0).abs() < 3.0, "{text}");
            assert!((average(&|x| (x - 100.0).powi(2)).sqrt() - deviation).abs() < 3.0, "{text}");
        }
    }
}
