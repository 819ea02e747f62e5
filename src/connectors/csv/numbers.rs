//! Numbers as they are written where the decimal mark is a comma.

/// What may stand between thousands.
const GROUP_MARKS: [char; 5] = ['.', ' ', '\u{A0}', '\u{202F}', '\''];

/// `1.234,50` as `1234.50`. None if the text is not such a number, or needs no change.
pub(super) fn with_point(cell: &str) -> Option<String> {
    let text = cell.trim();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let sign = &text[..text.len() - unsigned.len()];
    let is_digits = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, fraction) = match unsigned.split_once(',') {
        Some((whole, fraction)) => (whole, Some(fraction)),
        None => (unsigned, None),
    };
    let mut groups = whole.split(GROUP_MARKS);
    let first = groups.next().filter(|first| is_digits(first))?;
    let count = groups.try_fold(0, |count, group| {
        (group.len() == 3 && is_digits(group)).then_some(count + 1)
    })?;
    if count > 0 && (first.len() > 3 || first.starts_with('0')) {
        return None;
    }
    let digits = whole.replace(GROUP_MARKS, "");
    let Some(fraction) = fraction else {
        // Only points could be misread, and four groups with no fraction may be an IP address.
        let is_grouped = (1..3).contains(&count) && whole.contains('.');
        return is_grouped.then(|| format!("{sign}{digits}"));
    };
    let number = format!("{sign}{digits}.{fraction}");
    let is_number = fraction.starts_with(|it: char| it.is_ascii_digit())
        && crate::decimal::Decimal::is_spelled_by(&number);
    is_number.then_some(number)
}
