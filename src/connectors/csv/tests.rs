//! Headers and rows as people save them.

use super::*;
use crate::flow::CsvOptions;
use crate::message::Json;

/// The object or the error of each row.
fn read_with(text: &str, wanted: &[&str], options: CsvOptions) -> Result<Vec<String>, String> {
    let wanted = Vec::from_iter(wanted.iter().map(|name| name.to_string()));
    let mut header = Header::find(text, true, &wanted, options)?.unwrap();
    let (mut rest, mut rows) = (&text[header.end..], Vec::new());
    while !rest.is_empty() {
        let (row, mut object) = (header.scanner.end_in(rest.as_bytes()), Vec::new());
        let (row, after) = rest.split_at(row.unwrap_or(rest.len()));
        match header.rows.write_object(row, &mut object) {
            Ok(true) => rows.push(String::from_utf8(object).unwrap()),
            Ok(false) => {}
            Err(cause) => rows.push(cause),
        }
        rest = after;
    }
    Ok(rows)
}

fn read(text: &str, wanted: &[&str]) -> String {
    let rows = read_with(text, wanted, CsvOptions::default());
    rows.map_or_else(|cause| cause, |rows| rows.join(" "))
}

#[test]
fn every_way_to_save_a_table_gives_the_clean_rows() {
    let clean = r#"{"id":"007","note":"a, \"b\";\nc","n":"1.50"} {"id":"8","note":"","n":"2"}"#;
    let table = "id,note,n\n007,\"a¸ \"\"b\"\";\nc\",1.50\n8,,2\n";
    let forms = [
        table.to_owned(),
        table.trim_end().to_owned(),
        format!("Report\n\n{table}"),
        format!("Sales, March,\nid\n,,\n{table}\n,,\n"),
        format!("sep=,\n{table}"),
        table.replace("n\n", "n,\n").replace("0\n", "0,\n"),
        table.replace(',', ", "),
        table.replace("\n8", "\n\n ,,\nid,note,n\n8"),
        table.replace("id,note", "\"id\",\" note \""),
    ];
    for form in forms {
        for delimiter in [",", ";", "\t", "|"] {
            for ending in ["\n", "\r\n", "\r"] {
                let text = form.replace(',', delimiter).replace('\n', ending);
                let text = text.replace('¸', ",");
                for wanted in [&[][..], &["id"], &["n", "note"]] {
                    assert_eq!(read(&text, wanted), clean, "{text:?} for {wanted:?}");
                }
            }
        }
    }
}

#[test]
fn a_column_that_the_flow_reads_gets_the_flow_s_spelling() {
    let text = " Order ,PRICE,Other,other,,Other\n1,2,3,4,5,6\n";
    assert_eq!(
        read(text, &["order", "price", "Price", "other"]),
        r#"{"order":"1","price":"2","Price":"2","Other":"3","other":"4","column_5":"5","Other_6":"6"}"#
    );
    assert_eq!(
        read("Unit Price\n1\n", &["unit_price"]),
        r#"{"unit_price":"1"}"#
    );
    assert!(read(text, &["Other"]).contains("columns 3 and 6"));
    let absent = read(&format!("Title\n{text}"), &["prise", "order", "qty"]);
    assert!(absent.contains("no column `prise` or `qty`"), "{absent}");
    assert!(absent.contains("did you mean `PRICE`?"), "{absent}");
}

#[test]
fn one_column_keeps_its_commas() {
    for wanted in [&[][..], &["name"]] {
        let rows = read("name\nLee, Ann\nKim\nRoy\n", wanted);
        assert_eq!(rows, r#"{"name":"Lee, Ann"} {"name":"Kim"} {"name":"Roy"}"#);
        assert_eq!(
            read("name\n1,5\n2,5\n", wanted),
            r#"{"name":"1,5"} {"name":"2,5"}"#
        );
    }
}

#[test]
fn a_row_of_numbers_is_not_taken_for_a_header_that_lacks_a_cell() {
    let rows = read_with("a,b\n1,2,3\n2,4,5\n", &[], CsvOptions::default()).unwrap();
    assert_eq!(rows.len(), 2);
    assert!(
        rows.iter()
            .all(|row| row.contains("3 cells, and the header 2")),
        "{rows:?}"
    );
}

#[test]
fn rows_are_not_skipped_as_titles_because_later_ones_are_longer() {
    let longer = "c,3,z\n".repeat(5);
    for wanted in [&[][..], &["sku"]] {
        for rest in [
            longer.clone(),
            format!("sku,qty,note\n{longer}"),
            "c,d,e\n".repeat(5),
        ] {
            let rows = read(&format!("Stock\nsku,qty\na,1\nb,2\n{rest}"), wanted);
            let kept = r#"{"sku":"a","qty":"1"} {"sku":"b","qty":"2"} it has 3 cells"#;
            assert!(rows.starts_with(kept), "{rows}");
        }
        assert!(read(&format!("sku,qty\n{longer}"), wanted).starts_with("it has 3 cells"));
        let doubled = "c,3,y,z\n".repeat(3);
        assert!(read(&format!("sku,qty\n{doubled}"), wanted).starts_with("it has 4 cells"));
        assert!(read(&format!("sku,qty,,\n{doubled}"), wanted).contains(r#""column_4":"z""#));
        assert_eq!(
            read("sku,qty,\nc,3,z\nc,3,z\n", wanted),
            [r#"{"sku":"c","qty":"3","column_3":"z"}"#; 2].join(" ")
        );
    }
}

#[test]
fn a_row_that_does_not_fit_fails_alone() {
    let text = "a,b,c\n1,2,3,4\n1\n1,2\n\"1\"x,2,3\n5\" nail,2,3\n1,\"2";
    let rows = read_with(text, &["a", "b"], CsvOptions::default()).unwrap();
    let wanted = [
        "4 cells, and the header 3",
        "ends before the column `b`",
        r#"{"a":"1","b":"2","c":""}"#,
        "text follows the quote",
        r#"{"a":"5\" nail","b":"2","c":"3"}"#,
        "never closed",
    ];
    assert_eq!(rows.len(), wanted.len());
    for (row, words) in rows.iter().zip(wanted) {
        assert!(row.contains(words), "{row}");
    }
}

#[test]
fn only_numbers_lose_their_decimal_comma() {
    let options = CsvOptions {
        has_decimal_comma: true,
        ..CsvOptions::default()
    };
    for (cell, wanted) in [
        ("1,50", "1.50"),
        ("-1.234.567,5", "-1234567.5"),
        ("1\u{A0}234,5", "1234.5"),
        ("1.234", "1234"),
        ("1,5E-3", "1.5E-3"),
        ("007", "007"),
        ("Lee, Ann", "Lee, Ann"),
        ("1,2,3", "1,2,3"),
        ("1,", "1,"),
        ("24.12.2024", "24.12.2024"),
        ("192.168.100.200", "192.168.100.200"),
    ] {
        let rows = read_with(&format!("a;b\n{cell};x\n"), &[], options).unwrap();
        assert_eq!(rows, [format!(r#"{{"a":"{wanted}","b":"x"}}"#)]);
    }
}

#[test]
fn what_is_written_is_read_back_and_no_formula() {
    let body = r#"[{"=a":"=1+1","b":-5.0},{"=a":"-5","b":" @x"},{"=a":"-2+3","b":"x;=y\n\"z\""},{"b":[1,2]}]"#;
    let body = Json::parse(body).unwrap();
    let (table, mut out) = (Table::of_body(&body).unwrap(), Vec::new());
    write_header(&table, &mut out);
    table.write_rows(&body, &mut out, drop);
    let text = String::from_utf8(out).unwrap();
    let wanted = "'=a,b\n'=1+1,-5.0\n-5,' @x\n'-2+3,\"x;'=y\n\"\"z\"\"\"\n,\"[1,2]\"\n";
    assert_eq!(text, wanted);
    assert_eq!(Table::of_file(&text).unwrap().names(), ["=a", "b"]);
}
