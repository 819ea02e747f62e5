//! What a run says of its paths, and the years and zones of its times.

use std::io::{BufRead, BufReader, Write};

use serde_json::json;

use crate::support::{Folder, Live};

const MISSPELT: &str = "[[step]]\nname = 'totals'\ntype = 'batch'\nsize = 1000\n\
    merge.fields = { a.sum = 'body.amuont', b.max = 'body.amuont', c.last = 'body.note' }";
const NOTICE: &str =
    "no message at `totals` had `body.amuont`; the nearest member is `body.amount`";

#[test]
fn the_tally_names_a_path_that_no_message_had() {
    let run = Folder::with(MISSPELT).run("", "{\"id\":1,\"amount\":5}\n{\"note\":null}\n");
    let said = &run.expect(0, NOTICE).stderr;
    assert_eq!(said.matches("no message").count(), 1, "{said}");
    assert_eq!(run.at("/aggregation/skipped"), r#"{"a":2,"b":2}"#);
}

#[test]
fn a_run_without_an_end_logs_it_after_a_thousand_messages() {
    let folder = Folder::with(MISSPELT);
    let mut child = folder.command("run flow.toml").spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let lines = "{\"amount\":5,\"note\":1}\n".repeat(1000);
    stdin.write_all(lines.as_bytes()).unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let first = log.next().unwrap().unwrap();
    assert!(first.ends_with(NOTICE), "{first}");
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn years_are_inferred_on_from_the_run_before() {
    let folder = Folder::with(
        "[input]\nformat = 'text'\nfirst_year = 2023\ntime = \"parse_time(body, '%b %e')\"\n\
         [[step]]\nname = 's'\ntype = 'set'\nbody = \"format_time(at, '%F')\"",
    );
    let dates = |input| folder.run("--state state", input).bodies();
    assert_eq!(dates("Dec 30\nDec 31\n"), r#""2023-12-30" "2023-12-31""#);
    assert_eq!(dates("Jan  1\n"), r#""2024-01-01""#);
    assert_eq!(dates("Feb 29\n"), r#""2024-02-29""#);
}

/// A zone file, as RFC 8536 has it, for a zone that is always `hours` east of Greenwich.
fn fixed_zone(hours: i32) -> Vec<u8> {
    let counts = [0, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    let offset = (hours * 3600).to_be_bytes();
    [b"TZif", &[0; 16][..], &counts, &offset, b"\0\0ABC\0"].concat()
}

#[test]
fn the_system_s_zone_rules_come_before_the_embedded_ones() {
    let folder =
        Folder::with("[[step]]\nname = 's'\ntype = 'set'\nbody = \"format_time(0, '%H', body)\"");
    std::fs::create_dir_all(folder.path("zones/America")).unwrap();
    folder.write("zones/America/Vancouver", fixed_zone(3));
    let mut run = Live::of(
        folder
            .command("run flow.toml")
            .env("TZDIR", folder.path("zones")),
    );
    run.send("\"America/Vancouver\"\n\"Asia/Tokyo\"\n");
    assert_eq!([run.body(), run.body()], [r#""03""#, r#""09""#]);
}

#[test]
fn the_manual_s_calculations_give_what_it_says() {
    let page = include_str!("../../docs/expressions.md");
    let (_, table) = page.split_once("| Expression | Gives |").unwrap();
    let rows = table.lines().skip(2).take_while(|row| !row.is_empty());
    let cells = rows.map(|row| Vec::from_iter(row.split('`').skip(1).step_by(2)));
    let (sources, values): (Vec<_>, Vec<_>) =
        cells.map(|it| (it[0].replace('\\', ""), it[1])).unzip();
    let flow = format!(
        "[[step]]\nname = 's'\ntype = 'set'\nbody = \"[{}]\"",
        sources.join(", ")
    );
    let body = format!("\"body\":[{}]", values.join(","));
    let output = Folder::with(&flow).run("", "0").stdout;
    assert!(values.len() > 5 && output.contains(&body), "{output}");
}

#[test]
fn xml_is_copied_with_its_namespaces_and_put_in_an_envelope() {
    let envelope =
        "<e:Envelope xmlns:e='http://www.w3.org/2003/05/soap-envelope'><e:Body/></e:Envelope>";
    let filled = envelope.replace("<e:Body/>", "<e:Body><a/></e:Body>");
    let document = "<r xmlns:p='u'><p:a k='&lt;'>&amp;</p:a><b/></r>";
    for (expression, body, value) in [
        (
            "xml('/r/*[1]')",
            document,
            json!("<p:a xmlns:p=\"u\" k='&lt;'>&amp;</p:a>"),
        ),
        ("xml('//@k|//text()')", document, json!("&lt;&amp;")),
        ("xml('//c')", document, json!(null)),
        ("soap(body,'<a/>')", envelope, json!(filled)),
        ("soap(body,'<a/>')", document, json!("<a/>")),
        ("soap(body,none)", envelope, json!(null)),
    ] {
        let evaluated = Folder::with("").call(&format!("eval {expression} --format text"), body);
        assert_eq!(evaluated.at(""), value.to_string(), "{expression}");
    }
    let malformed = Folder::with("").call("eval soap(body,'<a>') --format text", envelope);
    malformed.expect(1, "malformed XML");
}
