//! Flow files that are wrong, or doubtful.

use super::*;

const BATCH: &str = "[[step]]\nname = 's'\ntype = 'batch'\n";
const GROUP: &str = "[[step]]\nname = 's'\ntype = 'group'\n";

fn report(text: &str) -> Report {
    match Flow::parse(text, "flow.toml") {
        Ok(flow) => flow.warnings().clone(),
        Err(FlowError::Invalid(report)) => report,
        Err(other) => panic!("{other}"),
    }
}

fn findings(text: &str) -> Vec<String> {
    let report = report(text);
    let each = report.findings().map(|found| {
        let level = if found.is_error { "error" } else { "warning" };
        let help = found.help.unwrap_or_default();
        format!("{} {level}: {}. {help}", found.line, found.message)
    });
    each.collect()
}

#[track_caller]
pub(super) fn assert_findings(text: &str, wanted: &[&str]) {
    let found = findings(text);
    let agree = (found.iter().zip(wanted)).all(|(found, wanted)| {
        let (place, words) = wanted.split_once(": ").unwrap();
        found.starts_with(place) && found.contains(words)
    });
    assert!(agree && found.len() == wanted.len(), "{text}\n{found:#?}");
}

#[test]
fn characters_that_only_look_right_are_named() {
    assert_findings(&format!("{GROUP}size\u{A0}= 2"), &["4 error: U+00A0"]);
    assert_findings(&format!("{GROUP}timeout = “1s”"), &["4 error: U+201C"]);
    let wide = findings(&GROUP.replace("group", "ｇｒｏｕｐ"));
    assert!(!wide[0].contains("did you mean"), "{wide:?}");
}

#[test]
fn every_error_comes_at_once_at_its_line() {
    let text = r#"[input]
format = "jsno"
time = "bdy.ts"
[[step]]
name = "s"
type = "batch"
size = 0
timout = "1s"
period = 30s
route = { partal = "output", done = "nowhere" }
[[step]]
name = "s"
type = "grop"
[outputs.x]
"#;
    assert_findings(
        text,
        &[
            "2 error: did you mean `json`?",
            "3 error: did you mean `body`?",
            "7 error: `size` must be a positive whole number",
            "8 error: did you mean `timeout`?",
            "9 error: quoted",
            "10 error: did you mean `partial`?",
            "10 error: no step or output is named `nowhere`",
            "12 error: already has the name `s`",
            "13 error: did you mean `group`?",
            "14 error: did you mean `output`?",
        ],
    );
}

#[test]
fn a_report_shows_the_line_itself() {
    let shown = report(&format!("{BATCH}size = 2\ntimout = '1s'\n")).to_string();
    let wanted = "\
error: step `s`: unknown key `timout` in a `batch` step
 --> flow.toml:5:1
  |
5 | timout = '1s'
  | ^^^^^^
  |
  = help: did you mean `timeout`?";
    assert_eq!(shown, wanted);
}

#[test]
fn impossible_options() {
    for (step, options, wanted) in [
        (BATCH, "", "1 error: something to close it"),
        (BATCH, "size = '-1'", "4 error: positive whole number"),
        (BATCH, "size = 1.5", "4 error: positive whole number"),
        (BATCH, "idle = '0s'", "4 error: longer than zero"),
        (BATCH, "idle = 5", "4 error: a duration such as"),
        (BATCH, "idle = '5M'", "4 error: a duration such as"),
        (BATCH, "timeout = '1s'\nperiod = '1s'", "5 error: `timeout`"),
        (BATCH, "schedule = '* *'", "4 error: not a cron expression"),
        (
            BATCH,
            "schedule = '@daily'\ntimezone = 'X'",
            "5 error: zone",
        ),
        (
            BATCH,
            "size = 1\ntimezone = 'UTC'",
            "5 error: needs `schedule`",
        ),
        (
            BATCH,
            "max_sum = { of = 'body' }",
            "4 error: `limit` is missing",
        ),
        (
            BATCH,
            "max_sum = { of = 'body', limit = 0 }",
            "4 error: positive",
        ),
        (BATCH, "size = 1\nquorum = 1", "5 error: only a `group`"),
        (BATCH, "ends_when = '1'", "4 error: always a number"),
        (
            BATCH,
            "complete_when = 'fields.n > 1'",
            "4 error: unknown field",
        ),
        (GROUP, "idle = '1s'", "4 error: only a `batch`"),
        (GROUP, "expect = ['a']", "4 error: needs `distinct_by`"),
        (
            GROUP,
            "distinct_by = 'id'\nexpect = []",
            "5 error: one or more",
        ),
        (GROUP, "min_at_timeout = 1", "4 error: needs `timeout`"),
        (GROUP, "eviction = 'never'", "4 error: a duration"),
        (
            GROUP,
            "merge = { join = '', by = 'id' }",
            "4 error: exactly one",
        ),
        (
            GROUP,
            "merge = { fields = { n = { summ = '1' } } }",
            "4 error: `sum`?",
        ),
        (GROUP, "durable = 'no'", "4 error: true or false"),
        (
            "[[step]]\nname = 's'\n",
            "type = 'filter'",
            "1 error: `when` is missing",
        ),
        (
            "[[step]]\nname = 's'\n",
            "type = 'set'",
            "1 error: something to set",
        ),
        ("[[step]]\n", "type = 'group'", "1 error: `name` is missing"),
        (
            "[[step]]\ntype = 'group'\n",
            "name = 'drop'",
            "3 error: reserved",
        ),
        ("[step]\n", "name = 's'", "1 error: [[step]]"),
        ("", "", "1 error: at least one"),
    ] {
        assert_findings(&format!("{step}{options}"), &[wanted]);
    }
}

#[test]
fn wrong_routes() {
    let two = |first: &str, second: &str| {
        format!(
            "{GROUP}route = {{ {first} }}\n[[step]]\nname = 't'\ntype = 'group'\nroute = {{ {second} }}"
        )
    };
    assert_findings(&two("partial = 't'", ""), &["2 error: `done = \"t\"`"]);
    assert_findings(&two("", "late = 's'"), &["8 error: s -> t -> s"]);
    assert_findings(&two("done = 't'", "late = 't'"), &["8 error: t -> t"]);
    assert_findings(&two("late = []", ""), &["4 error: leads nowhere"]);
    assert_findings(&two("done = ['t', 't']", ""), &["4 error: twice"]);
    assert_findings(&two("done = 'drop'", ""), &["6 warning: nothing leads"]);
    assert_findings(&two("done = 'output', partial = 't'", ""), &[]);
}

#[test]
fn wrong_outputs() {
    let outputs = |a: &str, b: &str| {
        format!("{GROUP}route = {{ late = ['a', 'b'] }}\n[output.a]\n{a}\n[output.b]\n{b}")
    };
    let same = outputs("file = 'x.jsonl'", "file = './new/../x.jsonl'");
    assert_findings(&same, &["8 error: `a` already writes"]);
    let odd = outputs("file = 'flow.toml'", "");
    assert_findings(&odd, &["6 error: flow file itself", "7 error: `file`"]);
    let unused = format!("{GROUP}[output.a]\nfile = 'a'");
    assert_findings(&unused, &["4 warning: nothing leads to output `a`"]);
}

#[test]
fn a_file_loads_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("flow.toml");
    let load = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        Flow::load(&path)
    };
    let text =
        format!("\u{feff}{GROUP}route.late = 'a'\n[output.a]\nfile = 'é'").replace('\n', "\r\n");
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    for bytes in [
        text.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        let flow = load(&bytes).unwrap();
        assert_eq!(flow.outputs()[1].file(), Some(&*folder.path().join("é")));
    }
    assert!(load(b"# \xff").unwrap_err().to_string().contains("UTF-8"));
}

#[test]
fn a_damaged_file_never_panics() {
    let sound = format!(
        "[input]\ntime = \"parse_time(body['é'], '%s') > 1\"\n{GROUP}\
         merge = {{ fields = {{ n = {{ sum = 'body.p' }} }} }}\r\nroute = {{ late = ['drop'] }}\n"
    );
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..1000 {
        let mut letters: Vec<_> = sound.chars().collect();
        for _ in 0..3 {
            let (from, to) = (random.usize(..letters.len()), random.usize(..letters.len()));
            letters[to] = letters[from];
        }
        let report = report(&letters.into_iter().collect::<String>());
        assert_eq!(report.is_empty(), report.to_string().is_empty());
    }
}

#[test]
fn an_error_about_a_step_names_it() {
    let text = "[[step]]\nname = 'one'\ntype = 'batch'\nroute = { done = 'nowhere' }
        [[step]]\ntype = 'group'\nquorum = 1 1\nname = 'two'
        [step.merge.fields]\nn = { sum = 'bod' }
        [output.out]\nfile = 1";
    assert_findings(
        text,
        &[
            "1 error: step `one`: a batch needs something",
            "4 error: step `one`: ",
            "7 error: step `two`: ",
            "10 error: step `two`: `sum`",
            "12 error: error: `file`",
        ],
    );
}
