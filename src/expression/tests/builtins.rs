//! Where no number or missing value is at stake, the results are those of MiniJinja itself.

use minijinja::value::ValueKind;

use super::*;

const SOURCES: &str = r#"
    'aB c-d' | title; 'aB' | capitalize; 'É' | lower; 'ß' | upper; '<a>' | e; '<' | safe; 1 | string
    ' a ' | trim; 'xay' | trim('xy'); 'aaa' | replace('a', 'b', 2); 'ab' | replace('', '-')
    ' a  b c ' | split; ' a  b c ' | split(none, 1); 'a,b,' | split(','); 'a,b,c' | split(',', 1)
    'a\nb\r\n' | lines; 'a\n\nb' | indent(2, true); 'a\nb' | indent(first=true, blank=true)
    '%s=%5d %x %% %.2s %-3s|%.1e' | format('a', 7, 255, 'abc', 'x', 1500); '%(a)s' | format(a=1)
    '%(a)s' | format({'a': 'b'}); '%08.3f %f % .0f' | format(-1.5, 2, 3)
    'x' ~ true ~ 1; [1, 'a'] | join; 'abc' | join('-'); L | join(d='/', attribute='n')
    L | length; 'é' | count; {'a': 1} | length; L | first; 'ab' | last; [] | first; 'ab' | list
    L | reverse; 'ab' | reverse; {'a': 1, 'b': 2} | list; {'a': 1} | items; {'a': 1} | attr('a')
    '' | default('x'); '' | default('x', true); 0 | d(1, true); [[], '', 0, 0.0, 'a', {}] | map('bool')
    range(5) | batch(2); range(5) | batch(2, 0); range(5) | slice(3); range(5) | slice(3, 9)
    range(6) | slice(3, 9); [1] | chain([2], 'a'); {'a': 1} | chain({'a': 2, 'b': 3}); [1, 2] | zip('abc')
    range(2, 9, 3); range(5, 0, -2); range(0); dict({'a': 1}, b=2); dict(**{'a': 1}); range(*[1, 3])
    ['b', 'A', 'a'] | sort; ['b', 'A', 'a'] | sort(case_sensitive=true, reverse=true)
    L | sort(attribute='n'); L | sort(attribute='k, n'); L | min(attribute='n'); ['a', 'B'] | max
    ['a', 'A', 'b', 1, 1] | unique; L | unique(attribute='k'); L | sum(attribute='n', start=1)
    [[1], [2]] | sum(start=[]); {'b': 1, 'A': 2} | dictsort; {'b': 1, 'a': 2} | dictsort(by='value')
    L | groupby('k'); L | groupby('k') | map(attribute='grouper'); (L | groupby('k'))[0].list | length
    L | map(attribute='t.0', default=0); L | map(attribute='k') | map('upper'); ['ab'] | map('replace', 'a', 'c')
    [0, 1, 2] | select; [0, 1, 2] | reject('odd'); L | selectattr('n', '>', 1); L | rejectattr('t')
    L | selectattr('k', 'in', ['x']); range(9) | select('divisibleby', 3); -3 | abs; '12' | int
    'héllo'[1:3]; 'hello'[::-1]; 'hello'[-2:]; 'hello'[4:0:-2]; 'hello'[-9:9]; 'hello'[:-9:-1]; 'hello'[9::-2]
    range(5)[1::2]; [1, 2, 3][-1:0:-1]; [1, 2, 3][2:1]; 'héllo'[1]; 'abc'[-1]; [1][5]; (1, 2)[1]
    1 if [] else 2; 1 if false; 0 or 'a'; 1 and 0; not 'a'; 'b' in 'abc'; 1 in 'a1'; 'a' in {'a': 0}
    [1] in [[1]]; 3 not in [1]; 1 < 2 < 2; 'a' < 'b'; [1, 2] < [1, 3]; {'a': [1]} == {'a': [1]}; true == 1
    2 ** 3 ** 2; -2 ** 2; 7 // 2 * 2 + 7 % 2; -7 // 2; -7 % 2; true + 1
    [1, 1.5, true, 'a', [], {}] | select('number') | length; [1, 1.5, 'a'] | select('integer')
    1.5 is float; 'a' is string; [] is sequence; {} is mapping; 1 is iterable; true is boolean; 1 is true
    'ab' is startingwith 'a'; 'ab' is endingwith('a'); 'a1' is lower; 'a' is upper; 1 is sameas(true)
    'trim' is filter; 'odd' is test; 2 is even; 1 is ne 2; 1 is le(1); none is none; {}.a is undefined
"#;

const LIST: &str = "[{'k': 'y', 'n': 3, 't': [5]}, {'k': 'x', 'n': 2}, {'k': 'X', 'n': 1}]";

fn to_json(value: &minijinja::Value) -> Json {
    let items = || value.try_iter().unwrap();
    match value.kind() {
        ValueKind::Bool => value.is_true().into(),
        ValueKind::Number => value.to_string().parse().unwrap(),
        ValueKind::String => Json::string(value.as_str().unwrap()),
        ValueKind::Seq | ValueKind::Iterable => Json::array(items().map(|item| to_json(&item))),
        ValueKind::Map => Json::object(
            items().map(|name| (name.to_string(), to_json(&value.get_item(&name).unwrap()))),
        ),
        _ => Json::NULL,
    }
}

#[test]
fn filters_tests_and_operators_agree_with_minijinja() {
    let environment = minijinja::Environment::new();
    for source in SOURCES.trim().lines().flat_map(|line| line.split("; ")) {
        let source = source.replace('L', LIST);
        let wanted = environment
            .compile_expression(&source)
            .and_then(|it| it.eval(minijinja::Value::UNDEFINED));
        let wanted = to_json(&wanted.unwrap_or_else(|error| panic!("{source}: {error}")));
        assert_values("null", &[(&source, wanted.as_str())]);
    }
}

#[test]
fn urlencode_takes_a_text_or_an_object() {
    assert_values(
        "null",
        &[
            ("'a b/é&-' | urlencode", r#""a%20b/%C3%A9%26-""#),
            (
                "{'a=': 1.50, 'b': none, 'c': '?'} | urlencode",
                r#""a%3D=1.50&c=%3F""#,
            ),
        ],
    );
}
