//! DataWeave's plain selectors and hashes, as Jinja expressions. Anything else gives none.

use std::sync::LazyLock;

use regex::Regex;

use super::values::{jinja_string, pattern};

/// Directives that bind no names of the script's own.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(\s*(%dw\s+2\.\d+|output\s+[\w/.+-]+|import\s+((\*|\w+(\s*,\s*\w+)*)\s+from\s+)?dw::Crypto)\b)*\s*---",
    )
});

static HASH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?s)^(?:(?:dw::)?Crypto::)?(hashWith|MD5|SHA1)\s*\((.+?)(?:,\s*["']([\w-]+)["'])?\s*\)$"#,
    )
});

/// A string with `$` or `\` in it may interpolate or escape, so it is not plain.
static MEMBER: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#"(?:'([^'$\\]*)'|"([^"$\\]*)")"#;
    pattern(&format!(
        r"^(?:\.([A-Za-z]\w*)|\.{string}|\[\s*{string}\s*\]|\[\s*(?<index>0|[1-9][0-9]{{0,8}})\s*\])"
    ))
});

static CONSTANT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^(?:'([^'$\\]*)'|"([^"$\\]*)"|([0-9]+))$"#));

/// Mule's names for parts of a message, and a flow's.
const ROOTS: [(&[&str], &str); 10] = [
    (&["payload"], "body"),
    (&["message", "payload"], "body"),
    (&["correlationId"], "correlation_id"),
    (&["itemSequenceInfo", "sequenceSize"], "sequence.size"),
    (&["itemSequenceInfo", "position"], "sequence.index"),
    (&["attributes", "queryParams"], "headers"),
    (&["attributes", "uriParams"], "headers"),
    (&["attributes", "headers"], "headers"),
    (&["attributes", "aggregationId"], "aggregation.id"),
    (
        &["attributes", "isAggregationComplete"],
        "aggregation.complete",
    ),
];

enum Member<'a> {
    Name(&'a str),
    Index(&'a str),
}

/// The body of the script in `#[…]`, or the text itself when it holds no script.
pub(super) fn body(text: &str) -> Option<&str> {
    let Some(script) = text.trim().strip_prefix("#[") else {
        return (!text.contains("#[")).then_some(text.trim());
    };
    let script = script.strip_suffix(']')?;
    Some(script[HEADER.find(script).map_or(0, |header| header.end())..].trim())
}

/// A value for an option. `cast` is a type whose coercion the option performs anyway.
pub(super) fn expression(text: &str, cast: Option<&str>) -> Option<String> {
    if !text.contains("#[") {
        return (!text.trim().is_empty()).then(|| jinja_string(text));
    }
    let script = body(text)?;
    let script = cast.map_or(script, |cast| without_cast(script, cast));
    constant(script)
        .or_else(|| hash(script))
        .or_else(|| selector(script))
}

/// The JSONPath of the items of a collection in the payload.
pub(super) fn items(text: &str) -> Option<String> {
    let script = body(text).filter(|_| text.contains("#["))?;
    let (root, members) = path(script)?;
    (root == "body").then(|| format!("{}[*]", spell("$", &members)))
}

fn without_cast<'a>(script: &'a str, cast: &str) -> &'a str {
    let value = script
        .strip_suffix(cast)
        .and_then(|rest| rest.trim_end().strip_suffix(" as"));
    value.unwrap_or(script).trim()
}

fn constant(script: &str) -> Option<String> {
    let found = CONSTANT.captures(script)?;
    match found.get(1).or(found.get(2)) {
        Some(text) => Some(jinja_string(text.as_str())),
        None => script.parse::<i64>().ok().map(|number| number.to_string()),
    }
}

fn hash(script: &str) -> Option<String> {
    let call = HASH.captures(script)?;
    let algorithm = call.get(3).map(|name| name.as_str().to_uppercase());
    let function = match (&call[1], algorithm.as_deref()) {
        ("MD5", None) | ("hashWith", Some("MD5")) => "md5",
        ("SHA1", None) | ("hashWith", None | Some("SHA-1" | "SHA1")) => "sha1",
        ("hashWith", Some("SHA-256")) => "sha256",
        _ => return None,
    };
    Some(format!(
        "{function}({})",
        selector(without_cast(call[2].trim(), "Binary"))?
    ))
}

fn selector(script: &str) -> Option<String> {
    path(script).map(|(root, members)| spell(root, &members))
}

fn path(script: &str) -> Option<(&'static str, Vec<Member<'_>>)> {
    let (first, mut rest) = script.split_at(script.find(['.', '[']).unwrap_or(script.len()));
    let mut members = vec![Member::Name(first)];
    while !rest.is_empty() {
        let found = MEMBER.captures(rest)?;
        let text = found.iter().skip(1).flatten().next()?.as_str();
        members.push(if found.name("index").is_some() {
            Member::Index(text)
        } else {
            Member::Name(text)
        });
        rest = &rest[found[0].len()..];
    }
    let (names, root) = ROOTS.iter().find(|(names, _)| {
        (names.iter().enumerate())
            .all(|(at, name)| matches!(members.get(at), Some(Member::Name(found)) if found == name))
    })?;
    let members = members.split_off(names.len());
    // Only the body may be taken whole or indexed: DataWeave indexes strings and objects too.
    match (*root, members.as_slice()) {
        ("body", _) | ("headers", [Member::Name(_)]) => Some((root, members)),
        ("headers", _) | (_, [_, ..]) => None,
        _ => Some((root, members)),
    }
}

/// Jinja and JSONPath spell these members alike.
fn spell(root: &str, members: &[Member]) -> String {
    let plain = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let members = members.iter().map(|member| match member {
        Member::Name(name) if plain(name) => format!(".{name}"),
        Member::Name(name) => format!("[{}]", jinja_string(name)),
        Member::Index(index) => format!("[{index}]"),
    });
    std::iter::once(root.to_owned()).chain(members).collect()
}
