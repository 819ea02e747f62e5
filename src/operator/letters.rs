//! Lists the dead letters that pass a filter.

use super::decoder::ViewDecoder;
use super::{LetterFilter, LetterView};
use crate::{DeadLetter, Error};

/// How many letters a search holds in memory at a time.
const SEARCHED_AT_ONCE: usize = 256;

/// `read` gives the oldest letters from an id on, up to a number.
pub(super) async fn list<Reading: Future<Output = Result<Vec<DeadLetter>, Error>>>(
    filter: &LetterFilter,
    decoder: &ViewDecoder,
    read: impl Fn(u64, usize) -> Reading,
) -> Result<Vec<LetterView>, Error> {
    let wanted = filter.text.as_deref().map(str::to_lowercase);
    let at_once = wanted.as_ref().map_or(filter.limit, |_| SEARCHED_AT_ONCE);
    let (mut from, mut views) = (filter.from, Vec::new());
    while views.len() < filter.limit {
        let letters = read(from, at_once).await?;
        let is_last = letters.len() < at_once;
        for letter in letters {
            from = letter.id + 1;
            let mut view = decoder.letter(letter, filter.items || wanted.is_some());
            if wanted.as_ref().is_none_or(|text| mentions(&view, text)) {
                view.item.take_if(|_| !filter.items);
                views.push(view);
            }
        }
        if is_last {
            break;
        }
    }
    views.truncate(filter.limit);
    Ok(views)
}

/// `text` is in lower case.
fn mentions(letter: &LetterView, text: &str) -> bool {
    let cause = format!("{}: {}", letter.code, letter.message);
    let fields = [
        Some(&*cause),
        Some(&*letter.origin),
        letter.step.as_deref(),
        letter.listener.as_deref(),
        letter.item.as_ref().map(|item| item.as_str()),
    ];
    (fields.into_iter().flatten()).any(|field| field.to_lowercase().contains(text))
}
