//! The examples in docs/connectors.md.

use crate::command::Folder;
use crate::support::http::{Endpoint, post};
use crate::support::running::Running;

fn flows() -> Vec<String> {
    let manual = include_str!("../../docs/connectors.md").replace('\r', "");
    let blocks = manual.split("```toml\n").skip(1);
    blocks
        .map(|it| it.split_once("```").unwrap().0.into())
        .collect()
}

#[test]
fn every_flow_passes_the_check_without_its_secrets() {
    assert!(flows().len() > 3);
    for flow in flows() {
        let checked = Folder::with(&flow).call("check flow.toml", "");
        assert!(
            !checked.expect(0, "").stderr.contains("warning"),
            "{}",
            checked.stderr
        );
    }
}

#[test]
fn the_first_flow_prices_an_order() {
    let prices = Endpoint::start(|request| (200, format!(r#"{{"price":{}}}"#, request.body.len())));
    let shop = Endpoint::start(|_| (204, String::new()));
    let flow = (flows()[0].replace(":8080", ":0"))
        .replace("https://prices.example", &prices.url)
        .replace("https://shop.example", &shop.url)
        .replace("SHOP_TOKEN", "SECRET");
    let folder = Folder::with(&flow);
    let mut run = Running::start(&folder, "");
    post(
        &run.address(),
        &["Correlation-Id: o7"],
        r#"{"lines": ["tea", "milk"]}"#,
    );
    let request = &shop.gets(1)[0];
    assert_eq!(
        (&*request.line, &*request.body),
        ("POST /orders/o7", r#"{"total":7}"#)
    );
}
