//! Test results as JUnit XML.

use rota_core::words::printable;

use super::test::Suite;

fn escaped(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "?");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn report(suites: &[Suite]) -> String {
    let counts = |suites: &[Suite]| {
        let all = || suites.iter().flat_map(|suite| &suite.cases);
        let failed = all().filter(|case| !case.differences.is_empty()).count();
        format!(r#"tests="{}" failures="{failed}""#, all().count())
    };
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.into(),
        format!("<testsuites {}>", counts(suites)),
    ];
    for suite in suites {
        let file = escaped(&suite.file);
        let counts = counts(std::slice::from_ref(suite));
        lines.push(format!(r#"  <testsuite name="{file}" {counts}>"#));
        for case in &suite.cases {
            let opening =
                format!(r#"    <testcase classname="{file}" name="{}""#, escaped(&case.name));
            lines.push(match &case.differences[..] {
                [] => opening + "/>",
                all => format!(
                    r#"{opening}><failure message="{}">{}</failure></testcase>"#,
                    escaped(&all.join("; ")),
                    escaped(&case.place)
                ),
            });
        }
        lines.push("  </testsuite>".into());
    }
    lines.join("\n") + "\n</testsuites>\n"
}
