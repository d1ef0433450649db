//! The report for a terminal, and for scripts.

use cgfuzz_base::text::{plural, printable};
use serde_json::{Value, json};

use super::report::{Blocker, CoverageReport, LineTotals};

const UNREACHED_SHOWN: usize = 10;
const BLOCKERS_SHOWN: usize = 10;
const FAILURES_SHOWN: usize = 5;

pub fn text(report: &CoverageReport) -> String {
    let row = |[lines, covered, percent, startup, seeds, fuzzing]: [&str; 6], file: &str| {
        format!(
            "{lines:>7} {covered:>8} {percent:>7} {startup:>9} {seeds:>7} {fuzzing:>8}  {}",
            printable(file)
        )
    };
    let counted = |tally: LineTotals, file: &str| {
        let LineTotals {
            total,
            covered,
            startup,
            seeds,
            fuzzing,
        } = tally;
        let counts = [total, covered, startup, seeds, fuzzing].map(|count| count.to_string());
        let [total, covered, startup, seeds, fuzzing] = counts.each_ref().map(String::as_str);
        row(
            [total, covered, &tally.percent(), startup, seeds, fuzzing],
            file,
        )
    };
    let mut lines = vec![row(
        ["lines", "covered", "", "start-up", "seeds", "fuzzing"],
        "file",
    )];
    for (_, file) in report.files() {
        lines.push(counted(file.tally(), &file.name));
    }
    lines.push(counted(
        report.tally(),
        &format!("total, from {}", plural(report.inputs.len(), "input")),
    ));

    if !report.left_out.is_empty() {
        lines.push("\nLeft out:".to_owned());
    }
    for gap in &report.left_out {
        lines.push(printable(&format!("  {}: {}", gap.name, gap.reason)).into());
    }
    let unreached = report.largest_unreached(UNREACHED_SHOWN);
    if !unreached.is_empty() {
        lines.push("\nLargest unreached functions, in lines:".to_owned());
    }
    for found in unreached {
        lines.push(
            printable(&format!(
                "{:>7}  {}  {}:{}",
                found.lines, found.function, found.file, found.line
            ))
            .into(),
        );
    }
    lines.extend(blockers(report));
    let failures = report.failures();
    if !failures.is_empty() {
        lines.push(format!("\n{} failed:", plural(failures.len(), "input")));
    }
    for input in failures.iter().take(FAILURES_SHOWN) {
        lines.push(format!(
            "  {} {}",
            printable(&input.name),
            input.failure.as_deref().unwrap_or_default()
        ));
    }
    if failures.len() > FAILURES_SHOWN {
        lines.push("  and more, which --json and --html list".to_owned());
    }
    lines.push(format!("\n{}\n", report.explanation()));
    lines.join("\n")
}

fn blockers(report: &CoverageReport) -> Vec<String> {
    let mut lines = Vec::new();
    for blocker in report.blockers.iter().take(BLOCKERS_SHOWN) {
        let Blocker {
            unreached,
            function,
            file,
            line,
            ..
        } = blocker;
        lines.push(format!("{unreached:>7}  {function}  {file}:{line}"));
        let source = blocker.source.iter().map(|text| text.replace('\t', " "));
        lines.extend(
            source
                .chain([blocker.evidence()])
                .map(|text| format!("{:11}{text}", "")),
        );
    }
    lines.extend(report.blocker_notes.iter().map(|note| format!("  {note}")));
    let heading = "\nBlockers, by the unreached lines that they hide:";
    let heading = (!lines.is_empty()).then(|| heading.to_owned());
    heading
        .into_iter()
        .chain(lines.iter().map(|line| printable(line).into_owned()))
        .collect()
}

pub fn json(report: &CoverageReport) -> Value {
    let files = report.files().into_iter().map(|(_, file)| {
        let mut entry = json!(file.tally());
        entry["file"] = json!(file.name);
        entry["method"] = json!(file.method);
        entry
    });
    let mut coverage = json!(report.tally());
    coverage["kind"] = json!("lines");
    json!({
        "format": 1,
        "method": report.method,
        "inputs": report.inputs.len(),
        "coverage": coverage,
        "files": files.collect::<Value>(),
        "left_out": report.left_out,
        "unreached_functions": report.largest_unreached(UNREACHED_SHOWN),
        "blockers": report.blockers,
        "blocker_notes": report.blocker_notes,
        "failed_inputs": report.failures(),
    })
}
