//! The coordinates of the page's plots, over all the time that a target has been fuzzed.

use std::time::Duration;

use cgfuzz_base::units::{brief, clock};
use minijinja::{Value, context};

use super::view::{date, line_of};
use crate::store::Period;

/// The size of the drawing area in the page's `viewBox`.
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 100.0;

pub(super) fn of_target(name: &str, periods: &[Period]) -> Value {
    let seconds: f64 = periods.iter().map(|period| period.seconds).sum();
    let label = |seconds: f64| {
        if seconds < 60.0 {
            format!("{seconds:.1} s")
        } else {
            clock(Duration::from_secs_f64(seconds))
        }
    };
    context! {
        name => line_of(name, 120),
        since => periods.first().map(|period| date(&period.ended)),
        middle => label(seconds / 2.0),
        end => label(seconds),
        curves => [
            curve("Coverage", periods, seconds, |period| period.covered as f64),
            curve("Executions a second", periods, seconds, Period::speed),
        ],
    }
}

/// The least round number that is not below `value`, and whose half is whole.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.max(1.0).log10().floor());
    [2.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * power)
        .find(|&top| top >= value)
        .unwrap_or(10.0 * power)
}

fn curve(title: &str, periods: &[Period], seconds: f64, value: fn(&Period) -> f64) -> Value {
    let top = round_up(periods.iter().map(value).fold(0.0, f64::max));
    let point = |time: f64, period: &Period| {
        let x = WIDTH * time / seconds.max(1e-3);
        let y = HEIGHT * (1.0 - value(period) / top);
        format!("{x:.1},{y:.1}")
    };
    let ends = periods.iter().scan(0.0, |time, period| {
        *time += period.seconds;
        Some(point(*time, period))
    });
    let start = periods.first().map(|first| point(0.0, first));
    let points: Vec<_> = start.into_iter().chain(ends).collect();
    context! {
        title, points => points.join(" "), top => brief(top), half => brief(top / 2.0),
        last => periods.last().map(|period| brief(value(period))),
    }
}
