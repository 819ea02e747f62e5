//! `[cluster]`, and what cannot run in one.

use super::refusals::assert_findings;
use super::*;

const CLUSTER: &str = "[cluster]\nname = 'shop'\nnats = 'nats://127.0.0.1'\nsubject = 'shop.>'\n";
const STEP: &str = "[[step]]\nname = 's'\ntype = 'dedupe'\n";

#[test]
fn a_cluster_needs_only_a_name_a_server_and_a_subject() {
    let flow = flow(&format!("{CLUSTER}{STEP}"));
    assert_eq!(flow.cluster().unwrap().name(), "shop");
    assert!(flow.warnings().is_empty());
    let missing = ["1 error: `name`", "1 error: `nats`", "1 error: `subject`"];
    assert_findings(&format!("[cluster]\n{STEP}"), &missing);
}

#[test]
fn impossible_settings_are_refused_at_their_lines() {
    let text = "[cluster]\nname = 'a.b'\nnats = 'http://x'\nsubject = 'gatherer.x'\n\
        partitions = 5000000000\nreplicas = 6\nlease = '10ms'\nsnapshot_after = 0\nleese = 1\n";
    let wanted = [
        "2 error: letters, digits and hyphens",
        "3 error: a nats:// or tls:// URL",
        "4 error: first word",
        "5 error: at most 1024",
        "6 error: at most 5",
        "7 error: a second or more",
        "8 error: a positive whole number",
        "9 error: did you mean `lease`",
    ];
    assert_findings(&format!("{text}{STEP}"), &wanted);
}

#[test]
fn what_runs_only_on_one_machine_is_refused() {
    let rest = "[input]\nnats = 'nats://127.0.0.1'\nstream = 's'\nconsumer = 'c'\n\
        [[step]]\nname = 'a'\ntype = 'batch'\nsize = 2\ndurable = false\ngroup_by = 'now // 1000'\n\
        [[step]]\nname = 'b'\ntype = 'dedupe'\nid = '[body.now, now]'\n\
        [[step]]\nname = 'c'\ntype = 'group'\ngroup_by = 'body.now'\nroute = { done = 'out' }\n\
        [output.out]\nfile = 'out.jsonl'\n";
    assert_findings(rest, &[]);
    let wanted = [
        "6 error: cannot take its input from `nats`",
        "13 error: cannot keep a step in memory",
        "14 error: a key cannot read `now`",
        "18 error: a key cannot read `now`",
        "25 error: cannot write to a file",
    ];
    assert_findings(&format!("{CLUSTER}{rest}"), &wanted);
}

#[test]
fn only_the_steps_of_one_stage_can_share_their_ids() {
    let flow = |second: &str| {
        let step = |name, id| {
            format!("[[step]]\nname = '{name}'\ntype = 'dedupe'\nid = '{id}'\nstore = 's'\n")
        };
        format!("{CLUSTER}{}{}", step("a", "body.id"), step("b", second))
    };
    assert_findings(&flow("body.id"), &[]);
    assert_findings(
        &flow("body.alias"),
        &["14 error: cannot share this store with `a`"],
    );
}

#[test]
#[cfg(feature = "kafka")]
fn a_keyed_input_of_several_topics_gets_a_warning() {
    let flow = |topics| {
        format!(
            "cluster = {{ name = 'c', nats = 'nats://a', keyed_input = true }}\n[input]\nkafka = 'a'\n{topics}\n{STEP}id = 'id'"
        )
    };
    assert_findings(&flow("topics = ['a']"), &[]);
    for topics in ["topics = ['a', 'b']", "topic_pattern = 'a.*'"] {
        assert_findings(&flow(topics), &["1 warning: has a group for each"]);
    }
}

#[test]
fn years_cannot_be_inferred() {
    let text = format!("input.first_year = 2024\n{CLUSTER}{STEP}");
    assert_findings(&text, &["1 error: cannot infer years"]);
}

#[test]
fn a_window_needs_nothing_that_it_does_not_need_on_one_machine() {
    let window = "[[step]]\nname = 'w'\ntype = 'window'\nlength = '1m'\nquiet = '1m'";
    assert_findings(&format!("{CLUSTER}{STEP}{window}"), &[]);
}

#[test]
fn subjects_may_be_several_and_each_is_given_once() {
    let with = |subjects| CLUSTER.replace("'shop.>'", subjects) + STEP;
    assert_findings(&with("['a', 'b.*']\nkeyed_input = true"), &[]);
    assert_findings(&with("['a', 'a']"), &["4 error: given twice"]);
    assert_findings(&with("[]"), &["4 error: one subject or more"]);
    assert_findings(
        &with("'a'\nmax_stream_bytes = 9"),
        &["5 error: 1048576 or more"],
    );
}
