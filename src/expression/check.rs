//! Finds the mistakes that the interpreter would notice only on a message, or never.

use super::scope::Name;
use super::tokens::{Token, end_with, test_follows, variables, walk};
use super::{CheckError, functions, jinja};

/// Suggests the one of `known` that `wrong` is nearest to, if any is near.
pub(crate) fn did_you_mean<'a>(
    wrong: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let wrong = wrong.to_lowercase();
    let (distance, nearest) = (known.into_iter())
        .map(|name| (strsim::osa_distance(&wrong, &name.to_lowercase()), name))
        .min()?;
    (distance <= (wrong.chars().count() / 3).max(1)).then(|| format!("did you mean `{nearest}`?"))
}

/// Checks the grammar, and that every variable is one of `known` or a function.
pub(super) fn names(source: &str, tokens: &[Token<'_>], known: &[Name]) -> Result<(), CheckError> {
    jinja::compile(source)?;
    let used = variables(tokens);
    let variables: Vec<_> = known.iter().map(|name| name.as_str()).collect();
    let allowed = || variables.iter().copied().chain(functions::names());
    let unknown = used.iter().filter(|name| allowed().all(|ok| ok != **name));
    let Some(name) = unknown.min() else {
        return Ok(());
    };
    let is_called = source.contains(&format!("{name}("));
    let (what, help) = if is_called {
        let functions: Vec<_> = functions::names().collect();
        let help = format!("the functions are {}", functions.join(", "));
        ("function", help)
    } else {
        let variables = variables.join(", ");
        let help = format!("the names are {variables}; text needs quotes, as in \"'{name}'\"");
        ("name", help)
    };
    Err(CheckError {
        cause: format!("unknown {what} `{name}`"),
        help: did_you_mean(name, allowed()).or(Some(help)),
    })
}

/// Checks filters, tests and the number of each function's arguments.
pub(super) fn calls(tokens: &[Token<'_>]) -> Result<(), CheckError> {
    walk(tokens, &mut |before, from| {
        let name = from[0].text;
        let arguments = from.get(1).filter(|next| next.text == "(");
        let after = |texts| end_with(before, texts);
        if !from[0].is_word() {
            Ok(())
        } else if after(&["|"]) {
            exists("filter", name)
        } else if test_follows(before) && name != "not" {
            exists("test", name)
        } else if after(&["."]) && arguments.is_some() {
            Err(CheckError {
                cause: format!("unknown function `.{name}()`: values have no methods"),
                help: Some(
                    "use a filter or a test: `body | lower`, `body is startingwith('a')`".into(),
                ),
            })
        } else {
            arguments.map_or(Ok(()), |list| {
                functions::check_arity(name, list.items().count())
            })
        }
    })
}

fn exists(what: &str, name: &str) -> Result<(), CheckError> {
    const COMMON: &str = "abs default defined endingwith first float int join last length list \
        lower map max min none number replace round select sort split startingwith string sum \
        tojson trim unique upper";
    let has = |name: &&str| jinja::has(what, name);
    if has(&name) {
        return Ok(());
    }
    Err(CheckError {
        cause: format!("unknown {what} `{name}`"),
        help: did_you_mean(name, COMMON.split(' ').filter(has)),
    })
}

/// Checks that each `fields.x` is one of `known`, and returns those that are surely not read.
pub(super) fn unread_fields(
    tokens: &[Token<'_>],
    known: &[&str],
) -> Result<Vec<String>, CheckError> {
    let mut unread: Vec<_> = known.iter().map(|&name| name.to_owned()).collect();
    walk(tokens, &mut |before, from| {
        if from[0].text != Name::Fields.as_str() || end_with(before, &["."]) {
            return Ok(());
        }
        let name = match from {
            [_, dot, name, ..] if dot.text == "." => Some(name.text.to_owned()),
            [_, bracket, ..] if bracket.text == "[" => jinja::string_literal(&bracket.inner),
            _ => None,
        };
        match name {
            Some(name) if known.contains(&&*name) => unread.retain(|other| *other != name),
            Some(name) => {
                return Err(CheckError {
                    cause: format!("unknown field `{name}`: `merge.fields` has no such fold"),
                    help: did_you_mean(&name, known.iter().copied()),
                });
            }
            None => unread.clear(),
        }
        Ok(())
    })?;
    Ok(unread)
}
