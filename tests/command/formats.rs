//! CSV, arrays, compressed files and encodings, and where a later run goes on in each.

use std::collections::BTreeMap;
use std::io::Write;

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use crate::support::{Folder, SINGLES};

pub const INVOICES: &str = "[[step]]\nname = 'invoices'\ntype = 'group'\ngroup_by = 'body.invoice'\n\
    size = 'body.lines'\n[step.merge.fields]\ninvoice = { first = 'body.invoice | number' }\n\
    total = { sum = 'body.price' }\n";
const RESUME: &str = "in --state state --format body";

pub fn with_input(settings: &str, steps: &str) -> Folder {
    Folder::with(&format!("[input]\n{settings}\n{steps}"))
}

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(text: impl AsRef<[u8]>) -> Vec<u8> {
    compress_to_vec(text.as_ref(), CompressionLevel::Fastest)
}

/// The shuffled lines of 412 invoices as invoice, number of lines and price, and their totals.
pub fn invoice_lines() -> (Vec<(u32, usize, String)>, Vec<String>) {
    let mut rng = fastrand::Rng::with_seed(412);
    let money = |cents: u32| format!("{}.{:02}", cents / 100, cents % 100);
    let (mut lines, mut totals) = (Vec::new(), Vec::new());
    for invoice in 1..=412 {
        let prices = Vec::from_iter((0..rng.usize(1..15)).map(|_| rng.u32(1..200_000)));
        lines.extend(prices.iter().map(|it| (invoice, prices.len(), money(*it))));
        let total = money(prices.iter().sum());
        totals.push(format!(r#"{{"invoice":{invoice},"total":{total}}}"#));
    }
    rng.shuffle(&mut lines);
    totals.sort();
    (lines, totals)
}

pub fn sorted_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(text.lines().map(String::from));
    lines.sort();
    lines
}

#[test]
fn invoices_give_their_412_totals_in_every_form() {
    let (lines, totals) = invoice_lines();
    let track = "Says \"hi\", é;\n[again]";
    let objects = Vec::from_iter(lines.iter().map(|(invoice, lines, price)| {
        let track = json!(track);
        format!(r#"{{"invoice": {invoice}, "lines": {lines}, "track": {track}, "price": {price}}}"#)
    }));
    let rows = |mark: &str, delimiter: &str| {
        let track = track.replace('"', "\"\"");
        let rows = lines.iter().map(|(invoice, lines, price)| {
            let price = price.replace('.', mark);
            format!("{invoice}{delimiter}{lines}{delimiter}\"{track}\"{delimiter}{price}\r\n")
        });
        let header = ["Invoice", " Lines ", "Track", "PRICE\r\n"].join(delimiter);
        format!(
            "\u{FEFF}Invoices, 2024\r\n\r\n{header}{}",
            String::from_iter(rows)
        )
    };
    let jsonl = objects.join("\n") + "\n";
    let (first, second) = jsonl.split_at(jsonl.floor_char_boundary(jsonl.len() / 2));
    let array = format!("[\n  {}\n]\n", objects.join(",\n  "));
    for (settings, bytes) in [
        ("", gzip(&jsonl)),
        ("", [gzip(first), gzip(second)].concat()),
        ("", [zstd(first), zstd(second)].concat()),
        ("format = 'csv'", rows(".", ",").into()),
        ("format = 'csv'", gzip(rows(".", "\t"))),
        ("format = 'csv'\ndecimal = ','", rows(",", ";").into()),
        ("format = 'array'", array.clone().into()),
        ("format = 'array'", zstd(array.replace('\n', ""))),
    ] {
        let folder = with_input(settings, INVOICES);
        folder.write("in", &bytes);
        for flags in ["--format body", RESUME] {
            let run = folder.run(flags, &bytes);
            assert_eq!(
                sorted_lines(&run.expect(0, "").stdout),
                totals,
                "{settings}"
            );
        }
        assert_eq!(folder.run(RESUME, "").expect(0, "0 messages").stdout, "");
    }
}

#[test]
fn an_absent_column_is_named_before_any_row_is_read() {
    let folder = with_input("format = 'csv'", INVOICES);
    let bad = "invoice,lines,prize\n1,1,2\n";
    folder.write("good.csv", "invoice,lines,price\n1,1,2\n");
    folder.write("bad.csv", bad);
    for flags in ["good.csv bad.csv", ""] {
        let run = folder.run(flags, bad);
        run.expect(2, "no column `price`").expect(2, "`prize`?");
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn only_what_is_read_of_rows_must_be_a_column() {
    let steps = "[[step]]\nname = 'f'\ntype = 'filter'\nwhen = 'body.a != \"\"'\n\
        [[step]]\nname = 's'\ntype = 'set'\nbody = '{\"made\": body.b}'\n\
        [[step]]\nname = 't'\ntype = 'set'\nbody = 'body.made'\n";
    let run = with_input("format = 'csv'", steps).run("", "A,B\n1,007\n");
    assert_eq!(run.bodies(), r#""007""#);
}

#[test]
fn a_decimal_comma_that_is_not_declared_is_named() {
    let folder = with_input("format = 'csv'", INVOICES);
    for rows in [
        "invoice;lines;price\n1;1;1.234,5\n",
        "invoice,lines,price\n1,1,2,5\n",
    ] {
        let cause = folder.run("", rows).at("/error/message");
        assert!(cause.contains("decimal comma"), "{cause}");
    }
}

/// However far the file has been written at each run, every message comes once, from its line.
#[test]
fn rows_and_elements_resume_wherever_the_file_ends() {
    let step = "[[step]]\nname = 's'\ntype = 'set'\nbody = '[source.line, body.a, body.b]'\n";
    for (format, parts, wanted) in [
        (
            "csv",
            &["T\na;b\n", "1", ";\"x\n", "y\"\r\n2;z", "\n3;w\n"][..],
            r#"[3,"1","x\ny"] [5,"2","z"] [6,"3","w"]"#,
        ),
        (
            "array",
            &["[", "\n{\"a\":1,\"b\":\"]", "\"}", ",\n\n{\"a\":2", "3}]\n"],
            r#"[2,1,"]"] [4,23,null]"#,
        ),
    ] {
        let folder = with_input(&format!("format = '{format}'"), step);
        folder.write("in", "");
        let mut taken = String::new();
        for part in parts {
            folder.append("in", part);
            let run = folder.run(RESUME, "");
            assert!(!run.stderr.contains("starting over"), "{}", run.stderr);
            taken += &run.expect(0, "").stdout;
        }
        assert_eq!(taken.trim().replace('\n', " "), wanted);
    }
}

#[test]
fn what_is_unclear_in_a_csv_file_is_named() {
    for (text, status, words) in [
        (
            "a,b\n1,\"x\n2,y\n",
            0,
            "line 2 opens a quote that is not closed",
        ),
        (
            "Sales,March\na,b,c\nx,y,z\n",
            0,
            "line 2 is taken for the header",
        ),
        ("a\0,\0b\0\n\0", 2, "utf-16le"),
    ] {
        let folder = with_input("format = 'csv'", SINGLES);
        folder.write("in", text);
        folder.run(RESUME, "").expect(status, words);
    }
}

#[test]
fn an_array_that_is_saved_again_with_more_elements_goes_on() {
    let folder = with_input("format = 'array'", SINGLES);
    for (text, wanted) in [
        ("[]", ""),
        ("[1, 2\n]", "[1]\n[2]\n"),
        ("[1, 2,\n3]", "[3]\n"),
        ("[1, 2,\n34]", "[1]\n[2]\n[34]\n"),
    ] {
        folder.write("in", text);
        assert_eq!(folder.run(RESUME, "").expect(0, "").stdout, wanted);
    }
}

#[test]
fn a_fault_in_an_array_is_named_and_costs_no_other_element() {
    let folder = with_input("format = 'array'", SINGLES);
    for (text, taken, words) in [
        ("[1,{\"a\":oops},2]", "1 2", "not JSON"),
        ("[1,2,]", "1 2", "comma"),
        ("[1 3,2]", "1 2", "comma"),
        ("[1,2,{\"a\":", "1 2", "cut short"),
        ("[1,2 ", "1 2", "cut short"),
        ("{\"a\":1}\n{\"a\":2}\n", "", "format = \\\"json\\\""),
    ] {
        let run = folder.run("", text);
        assert_eq!(run.at("/error/code"), r#""BAD_INPUT""#, "{text}");
        assert!(run.at("/error/message").contains(words), "{}", run.stdout);
        assert_eq!(run.at("/body/0"), taken, "{text}");
    }
}

#[test]
fn an_array_that_is_given_as_lines_is_named() {
    let folder = Folder::with(INVOICES);
    let element = r#"{"invoice":1,"lines":1,"price":2}"#;
    for (flags, text) in [
        ("", format!("[{element},{element}]")),
        ("", format!("[\n{element},\n]")),
        ("--max-message-size 9", format!("[{element}]")),
    ] {
        let run = folder.run(flags, text);
        assert!(
            run.expect(0, "")
                .stdout
                .lines()
                .all(|it| it.contains(r#"\"array\""#))
        );
        assert!(!run.stdout.is_empty());
    }
}

#[test]
fn a_damaged_archive_fails_and_is_finished_once_it_is_whole() {
    let text = crate::support::numbers(3000);
    for pack in [gzip as fn(_) -> _, zstd] {
        let (folder, bytes) = (Folder::with(SINGLES), pack(&text));
        let flags = format!("{RESUME} --output out");
        folder.write("in", &bytes[..bytes.len() / 2]);
        let cut = folder.run(&flags, "");
        assert!(
            cut.status > Some(0) && cut.stderr.contains("cut short"),
            "{}",
            cut.stderr
        );
        let mut flipped = bytes.clone();
        flipped[bytes.len() / 2] ^= 4;
        folder.write("in", flipped);
        folder.run(&flags, "").expect(1, "damaged");
        assert_eq!(folder.read("out"), "");
        folder.write("in", &bytes);
        folder.run(&flags, "").expect(0, "");
        assert_eq!(folder.read("out").replace(['[', ']'], ""), text);

        let mut wrong = bytes.clone();
        *wrong.last_mut().unwrap() ^= 1;
        folder.run("", wrong).expect(1, "damaged");
    }
    let workbook = Folder::with(SINGLES).run("", "PK\x03\x04");
    workbook.expect(2, "Excel workbook");
}

#[test]
fn a_tar_archive_is_refused_by_name() {
    let archive = format!("{:\0<257}{:\0<255}1\n", "lines.txt", "ustar");
    let folder = Folder::with(SINGLES);
    for bytes in [gzip(&archive), archive.into_bytes()] {
        folder.write("in", bytes);
        folder.run("in", "").expect(2, "a tar archive");
    }
}

#[test]
fn a_log_that_is_compressed_after_it_was_read_is_not_read_again() {
    let folder = Folder::with(SINGLES);
    let run = || folder.run("app* --state state", "").bodies();
    let compress = |from: &str, to: &str| {
        folder.write(to, gzip(folder.read(from)));
        std::fs::remove_file(folder.path(from)).unwrap();
    };
    folder.write("app.log", "1\n");
    assert_eq!(run(), "[1]");
    folder.append("app.log", "2\n");
    std::fs::rename(folder.path("app.log"), folder.path("app.log.1")).unwrap();
    assert_eq!(run(), "[2]");
    compress("app.log.1", "app.log.2.gz");
    folder.write("app-monday.log", "3\n");
    assert_eq!(run(), "[3]");
    compress("app-monday.log", "app-monday.log.gz");
    assert_eq!(run(), "");
}

#[test]
fn a_log_that_is_rotated_and_compressed_goes_on() {
    let folder = Folder::with(SINGLES);
    folder.write("app.log", "1\n");
    assert_eq!(folder.run("app.log* --state state", "").bodies(), "[1]");
    folder.write("app.log.1.gz", gzip("1\n2\n"));
    folder.write("app.log", "3\n");
    assert_eq!(folder.run("app.log* --state state", "").bodies(), "[2] [3]");
}

#[test]
fn a_legacy_encoding_is_named_or_declared() {
    let rows = b"caf\xE9;b\n\x80;2\n";
    let named = with_input("format = 'csv'\nencoding = 'windows-1252'", SINGLES);
    assert_eq!(named.run("", rows).at("/body/0/café"), r#""€""#);
    let unnamed = with_input("format = 'csv'", SINGLES).run("", rows);
    unnamed.expect(2, "encoding = ");

    let xml = b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xE9</a>";
    let declared = with_input("format = 'document'", SINGLES).run("", xml);
    let wanted = r#""<?xml version='1.0' encoding='UTF-8'?><a>é</a>""#;
    assert_eq!(declared.at("/body/0"), wanted);
}

#[test]
fn the_source_keeps_two_logs_stack_traces_apart() {
    let step = "[[step]]\nname = 's'\ntype = 'batch'\ngroup_by = 'source.file'\n\
        starts_when = 'body is not startingwith(\" \")'\nmerge.join = '|'\n";
    let folder = with_input("format = 'text'", step);
    folder.write("a.log", "error a\n at 1\n");
    folder.write("b.log", "error b\n");
    folder.run("a.log b.log --state state", "").expect(0, "");
    folder.append("a.log", " at 2\n");
    folder.append("b.log", " at 3\n");
    let run = folder.run("a.log b.log --state state --at-end flush", "");
    let records = (run.stdout.lines()).map(|line| serde_json::from_str::<Value>(line).unwrap());
    let traces = records.map(|it| (it["aggregation"]["key"].to_string(), it["body"].clone()));
    let traces = Vec::from_iter(BTreeMap::from_iter(traces).into_values());
    assert_eq!(traces, ["error a| at 1| at 2", "error b| at 3"]);
}

#[test]
fn options_that_do_not_fit_are_refused() {
    for (settings, words) in [
        ("decimal = ','", "needs `format = \"csv\"`"),
        ("format = 'csv'\ndelimiter = '::'", "one ASCII character"),
        ("encoding = 'ebcdic'", "unknown encoding"),
    ] {
        let folder = with_input(settings, SINGLES);
        folder.call("check flow.toml", "").expect(2, words);
    }
}
