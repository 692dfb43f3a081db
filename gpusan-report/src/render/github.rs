//! GitHub Actions' workflow commands, which put findings beside the lines of a pull request.

use super::{Checkout, Distinct, distinct, level};
use crate::text::inert;
use crate::{Report, Status};

pub fn github(report: &Report, checkout: &Checkout) -> Vec<String> {
    let findings = distinct(report.shown()).into_iter().map(|Distinct { finding, tests }| {
        let mut properties = Vec::new();
        if let Some(location) = finding.location_on_disk() {
            properties.push(format!("file={}", property(&checkout.path(location))));
            properties.push(format!("line={}", location.line));
            if location.column > 0 {
                properties
                    .push(format!("col={},endColumn={}", location.column, location.end_column));
            }
        }
        properties.push(format!("title={}", property(&format!("gpusan: {}", finding.kind))));
        let related = finding.related.iter().map(|related| {
            format!("{}:{}: {}", related.location.file, related.location.line, related.full_label())
        });
        let lines = [finding.message.clone(), finding.label.clone()].into_iter().chain(related);
        let help = finding.help.iter().map(|help| format!("help: {help}"));
        let text: Vec<String> =
            lines.chain(help).chain([format!("in {}", tests.join(", "))]).collect();
        format!(
            "::{} {}::{}",
            level(finding.severity),
            properties.join(","),
            data(&text.join("\n"))
        )
    });

    let failed = report.tests.iter().filter(|test| test.status == Status::Failed);
    let of_tests =
        failed.flat_map(|test| test.failures.iter().map(|why| format!("{}: {why}", test.name)));
    let failures = of_tests.chain(report.failures.iter().cloned());
    findings
        .chain(failures.map(|failure| format!("::error title=gpusan::{}", data(&failure))))
        .collect()
}

fn data(text: &str) -> String {
    inert(text).replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
