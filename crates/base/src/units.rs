//! Durations, sizes and counts as people type and read them.

use std::time::Duration;

/// A hundred years is more than anyone needs, and can be added to an `Instant` without overflow.
const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);

/// `1`, `0.5`, `500ms`, `10m`, `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed
        .filter(|&time| time <= LONGEST)
        .ok_or_else(|| "give a duration such as 1, 0.5, 500ms, 10m or 2h".to_owned())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|time| time.as_millis() > 0)
        .ok_or_else(|| "give at least 1ms".to_owned())
}

/// `4096`, `64K`, `2G`, `1.5GiB`; the units are powers of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = text.split_at(
        text.find(|letter: char| letter.is_ascii_alphabetic())
            .unwrap_or(text.len()),
    );
    let power = ["", "K", "M", "G", "T"].iter().position(|name| {
        unit.strip_prefix(name)
            .is_some_and(|rest| ["", "B", "IB"].contains(&rest))
    });
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * (1_u64 << (10 * power)) as f64);
    let bytes = bytes.filter(|bytes| (1.0..1e18).contains(bytes));
    bytes
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "give a size above zero, such as 4096, 64K or 2G".to_owned())
}

pub fn count(text: &str) -> Result<u64, String> {
    text.trim()
        .parse()
        .map_err(|_| "give a whole number in digits, such as 100000".to_owned())
}

/// A count of workers, or `auto` for one on each processor.
pub fn workers(text: &str) -> Result<usize, String> {
    match text.parse() {
        Ok(count @ 1..=1024) => Ok(count),
        _ if text == "auto" => Ok(std::thread::available_parallelism().map_or(1, usize::from)),
        _ => Err("give a number from 1 to 1024, or auto".to_owned()),
    }
}

/// `987`, `12.3k`, `4.56M`.
pub fn brief(count: f64) -> String {
    let (scaled, unit) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|&(size, _)| count >= size)
        .map_or((count, ""), |(size, unit)| (count / size, unit));
    let decimals = if unit.is_empty() {
        0
    } else {
        usize::from(scaled < 100.0) + usize::from(scaled < 10.0)
    };
    format!("{scaled:.decimals$}{unit}")
}

/// `0:07`, `12:34`, `1:02:03`.
pub fn clock(time: Duration) -> String {
    match (
        time.as_secs() / 3600,
        time.as_secs() / 60 % 60,
        time.as_secs() % 60,
    ) {
        (0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, milliseconds) in [
            ("1", 1000),
            ("0.5", 500),
            ("500ms", 500),
            ("10m", 600_000),
            ("1.5s", 1500),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)));
        }
        assert!(
            ["", "-1", "nan", "inf", "1e30", "soon"]
                .iter()
                .all(|text| duration(text).is_err())
        );
    }

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("4096", 4096),
            ("64K", 65_536),
            ("2g", 2 << 30),
            ("1.5 MiB", 3 << 19),
            ("8B", 8),
        ] {
            assert_eq!(size(text), Ok(bytes));
        }
        assert!(
            ["", "0", "-1", "K", "1X", "1KK", "99999999T"]
                .iter()
                .all(|text| size(text).is_err())
        );
    }
}
