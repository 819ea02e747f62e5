use serde_json::{Value, json};

use super::*;

fn values(path: &str, root: &str) -> Result<String, TooCostly> {
    let found = JsonPath::parse(path)
        .unwrap()
        .find(&root.parse().unwrap())?;
    Ok(Json::array(found.iter().map(|found| &found.value)).to_string())
}

fn random_value(random: &mut fastrand::Rng, depth: u32) -> Value {
    let size = random.usize(..5);
    match random.u8(..if depth == 0 { 3 } else { 9 }) {
        0 => json!(random.i8(-1..3)),
        1 => json!(random.choice(["a", "ab", "b", "é", "a.*"])),
        2 => random
            .choice([json!(null), json!(true), json!(1.5)])
            .unwrap(),
        3..6 => (0..size).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..size)
            .map(|_| {
                (
                    random.choice(["a", "b", "é'"]).unwrap(),
                    random_value(random, depth - 1),
                )
            })
            .collect(),
    }
}

#[test]
fn random_queries_agree_with_another_implementation() {
    let steps = r#".a ¦.b¦.*¦..a¦..*¦..[0]¦[-1]¦[0,0,'b']¦[ 1 : ]¦[::-1]¦[-9:2:2]¦[2:0:-1]¦[::0]¦[:-1]¦["é'"]¦['\u00e9\'']¦[?@.a]¦[?!@.b]¦[?@>0]¦[?@ <= 'ab']¦[?@.a == @.b]¦[?@.a != $.a]¦[?@ == null || @ == true]¦[?!(@.a && @[?@ >= 1.5e0])]¦[?length(@) == 2]¦[?count(@..*) > 2]¦[?value(@.*) == 1]¦[?match(@, 'a.?')]¦[?search(@, "b")]¦[?match(@.a, @.b)]¦[?$..b, 0]"#;
    let steps: Vec<_> = steps.split('¦').map(str::trim).collect();
    let mut random = fastrand::Rng::with_seed(9535);
    let mut matched = 0;
    for _ in 0..3000 {
        let chosen = (0..random.usize(1..4)).map(|_| *random.choice(&steps).unwrap());
        let source: String = ["$"].into_iter().chain(chosen).collect();
        let root = random_value(&mut random, 4);
        let wanted = serde_json_path::JsonPath::parse(&source)
            .unwrap()
            .query(&root)
            .all();
        let text = root.to_string();
        assert_eq!(
            values(&source, &text).unwrap(),
            json!(wanted).to_string(),
            "{source} in {text}"
        );
        let first = JsonPath::parse(&source)
            .unwrap()
            .first(&text.parse().unwrap())
            .unwrap();
        assert_eq!(
            first.map(|it| it.to_string()),
            wanted.first().map(|it| it.to_string())
        );
        matched += usize::from(!wanted.is_empty());
    }
    assert!(matched > 300, "{matched}");
}

#[test]
fn what_the_grammar_forbids_is_refused() {
    let sources = "¦a¦$.¦$..¦$...a¦$.1¦$. a¦$a¦$[]¦$[01]¦$[-0]¦$[1,]¦$['a]¦$['\\x']¦$[9007199254740992]¦$[?1]¦$[?@.* == 1]¦$[?@ = 1]¦$[?length(@)]¦$[?count(1) == 1]¦$[?!@ == 1]¦$[?nope(@)]¦$[?match(@, '(')]¦$[?(@]";
    for source in sources.split('¦') {
        assert!(JsonPath::parse(source).is_err(), "{source}");
    }
}

#[test]
fn long_numbers_are_never_confused() {
    let refusal = JsonPath::parse("$[?@.id == -9007199254740993]").unwrap_err();
    assert!(refusal.to_string().contains("`filter` step"), "{refusal}");
    let root = "[9007199254740993,9007199254740992,9007199254740992.0]";
    assert_eq!(values("$[?@ == $[0]]", root).unwrap(), "[9007199254740993]");
    assert_eq!(
        values("$[?@ > 9007199254740992]", root).unwrap(),
        "[9007199254740993]"
    );
}

#[test]
fn of_two_members_with_one_name_the_later_counts() {
    for path in ["$.a", "$.*", "$..a"] {
        assert_eq!(values(path, r#"{"a":1,"a":2}"#).unwrap(), "[2]");
    }
}

#[test]
fn a_query_that_multiplies_its_matches_finds_the_first_or_is_refused() {
    let chain = [r#"{"a":"#.repeat(120), r#"{"b":7}"#.into(), "}".repeat(120)].concat();
    let root: Json = format!("[{}]", vec![chain; 20].join(",")).parse().unwrap();
    for source in [
        "$..a..a..b",
        "$..*..*..*..*.b",
        &format!("$[0]{}..b", "[*,*]".repeat(60)),
    ] {
        let path = JsonPath::parse(source).unwrap();
        assert_eq!(path.first(&root), Ok(Some(7.into())), "{source}");
        assert_eq!(path.find(&root), Err(TooCostly), "{source}");
    }
    let nested = JsonPath::parse("$..[?@..[?@..[?@..c]]]").unwrap();
    assert_eq!(nested.first(&root), Err(TooCostly));
}

#[test]
fn a_query_from_the_root_is_run_once_for_all_candidates() {
    let root = format!(r#"{{"most":1,"all":[{}1]}}"#, "2,".repeat(50_000));
    assert_eq!(values("$.all[?@ <= $.most]", &root).unwrap(), "[1]");
}
