//! A node as a step, and as a whole flow.

use super::*;

const NODE: &str = r#"{
  "Name": "traffic",
  "XAMode": "1",
  "Colour": "green",
  "OutLink": ["totals", "seen", "failed", "other", "vip"],
  "Ruleset": [
    { "Name": "vips", "PreferredOutLink": "vip", "JMSPropertyGroup": [{ "kind": "^vip$" }] },
    { "Name": "pages", "DynamicSession": "true", "CountField": "parts",
      "JMSPropertyGroup": [{ "kind": "^page$" }],
      "Aggregation": [{ "FieldName": "bytes", "Operation": "sum" }] }
  ]
}"#;
const HIT: &str = r#"{"headers":{"kind":"page","parts":"2","bytes":"10"},"body":"/"}"#;

fn step_for(node: &str) -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("node.json");
    std::fs::write(&path, node).unwrap();
    let step = format!(
        "[[step]]\nname = 's'\ntype = 'rules'\nconfig = '{}'\n",
        path.display()
    );
    (folder, step)
}

#[tokio::test]
async fn each_link_is_an_outlet() {
    let (_folder, step) = step_for(NODE);
    let flow = step + "route = { vip = 'vips' }\n[output.vips]\nfile = 'vips.jsonl'";
    let input = format!("{HIT}\n{{\"headers\":{{\"kind\":\"vip\"}}}}\n{{}}\n{HIT}");
    assert_eq!(
        show(&run(&flow, &input).await, "[output, outlet, headers.bytes]"),
        [
            r#"["output","bypass","10"]"#,
            r#"["vips","vip",null]"#,
            r#"["output","nohit",null]"#,
            r#"["output","done","20"]"#,
            r#"["output","bypass","10"]"#,
        ]
    );
}

#[tokio::test]
async fn sessions_that_are_not_durable_do_not_outlast_a_run() {
    let (state, step) = step_for(NODE);
    let flow = step + "durable = false";
    for _ in 0..2 {
        let engine = Engine::open(state.path().join("state")).unwrap();
        let (records, _) = replay(engine, &flow, HIT, false).await;
        assert!(!records.is_empty());
        assert!(
            show(&records, "headers.bytes")
                .iter()
                .all(|bytes| bytes == r#""10""#)
        );
    }
}

#[test]
fn a_node_file_is_a_flow_whose_harmless_warnings_are_set_apart() {
    let (folder, _) = step_for(&format!("\u{feff}{}", NODE.replace('\n', "\r\n")));
    let flow = Flow::load(folder.path().join("node.json")).unwrap();
    assert_eq!(flow.input().format(), Format::Envelope);
    assert_eq!(
        Vec::from_iter(flow.outlets()),
        ["bypass", "done", "failure", "nohit", "vip"]
    );
    let lines = |report: &Report| {
        report
            .findings()
            .map(|found| found.line)
            .collect::<Vec<_>>()
    };
    assert_eq!(lines(flow.warnings()), [3, 4]);
    assert_eq!(lines(&flow.run_warnings()), [4]);
}

#[test]
fn a_node_s_errors_are_shown_in_its_own_file() {
    let (folder, _) = step_for(&NODE.replace("\"sum\"", "\"summ\""));
    let errors = |config: &str| {
        let text = format!(
            "[[step]]\nname = 's'\ntype = 'rules'\nconfig = '{config}'\nroute.vip = 'drop'\nx = 1"
        );
        match Flow::parse(&text, folder.path().join("flow.toml")) {
            Err(FlowError::Invalid(report)) => report,
            other => panic!("{other:?}"),
        }
    };
    let report = errors("node.json");
    let found: Vec<_> = report.findings().filter(|found| found.is_error).collect();
    assert_eq!(found.len(), 2, "{report}");
    assert!(found[0].file.ends_with("flow.toml") && found[0].line == 6);
    assert!(found[1].file.ends_with("node.json") && found[1].line == 10);
    assert!(
        found[1]
            .message
            .starts_with("step `s`: rule pages: Operation"),
        "{report}"
    );
    assert!(report.to_string().contains("node.json:10:"));
    assert!(errors("absent.json").to_string().contains("cannot read"));
    assert!(Flow::load(folder.path().join("node.json")).is_err());
}
