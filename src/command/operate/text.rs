//! What the operator's subcommands print for people.

use std::time::Duration;

use gatherer::Time;
use gatherer::message::Json;
use gatherer::operator::{Action, Effect, GroupView, LetterView, Partition, Status, StepStatus};
use indicatif::{HumanBytes, HumanCount};

use crate::command::table::{harmless, table};
use crate::command::terminal::counted;

/// A longer key or cause is cut short in a list.
const CELL: usize = 100;
const NOTHING: &str = "-";
const UNDECODED: &str = "(only its program can decode this)";

pub fn status(status: &Status) -> String {
    let stateful = || status.steps.iter().filter(|step| step.counts.is_some());
    let held = stateful().map(|step| {
        [
            step.name.clone(),
            number(step.open_groups),
            number(step.open_items + step.queued),
            (step.oldest_arrival).map_or(NOTHING.into(), |time| span(status.now.since(time))),
            number(step.remembered_ids),
        ]
    });
    let watermarks = status.steps.iter().filter_map(|step| {
        let lag = span(status.now.since(step.watermark?));
        Some([step.name.clone(), step.watermark?.to_string(), lag])
    });
    let input = status.input.iter();
    let lags = (input.clone().flat_map(|it| &it.lag)).map(|(of, lag)| [cut(of), number(*lag)]);
    let backlogs = (status.listeners.iter()).map(|it| [it.name.clone(), number(it.backlog)]);
    let failing = (status.listeners.iter())
        .filter_map(|it| Some(format!("{} is failing: {}", it.name, it.failure.as_ref()?)));
    let store = status.store.iter().flat_map(|store| {
        [
            (store.failing, "commits fail"),
            (store.full, "the store is past its limit"),
        ]
    });
    let store = store
        .filter(|(holds, _)| *holds)
        .map(|(_, what)| what.into());
    let left_out = (!status.left_out.is_empty()).then(|| {
        let partitions = counted(status.left_out.len() as u64, "partition");
        format!("the figures leave out {partitions}")
    });
    let problems = status
        .problem
        .clone()
        .into_iter()
        .chain(input.filter_map(|it| it.failure.clone()))
        .chain(left_out)
        .chain(store)
        .chain(failing);
    let partitions = status.partitions.iter().map(|partition: &Partition| {
        [
            partition.number.to_string(),
            partition.owner.clone().unwrap_or(NOTHING.into()),
            partition.lag.map_or(NOTHING.into(), number),
            cut(partition.problem.as_deref().unwrap_or(NOTHING)),
        ]
    });
    let mut totals = counted(status.dead_letters, "dead letter");
    if status.queued_actions > 0 {
        let actions = counted(status.queued_actions, "action");
        totals += &format!(", {actions} queued for the next start");
    }
    if let Some(store) = &status.store {
        totals += &format!(", {} stored", HumanBytes(store.bytes));
    }
    let mut parts = vec![
        headed(
            ["STEP", "OPEN", "HOLDING", "OLDEST", "REMEMBERED"],
            &[1, 2, 3, 4],
            held,
        ),
        headed(
            ["STEP", "SO FAR", "COUNT"],
            &[2],
            stateful().flat_map(counts),
        ),
        headed(["STEP", "WATERMARK", "BEHIND"], &[2], watermarks),
        headed(["INPUT", "LAG"], &[1], lags),
        headed(["LISTENER", "BACKLOG"], &[1], backlogs),
        headed(
            ["PARTITION", "OWNER", "LAG", "PROBLEM"],
            &[0, 2],
            partitions,
        ),
        totals + "\n",
        String::from_iter(problems.map(|it| format!("problem: {}\n", harmless(&it)))),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn counts(step: &StepStatus) -> Vec<[String; 3]> {
    let counts = step.counts.clone().unwrap_or_default();
    let refused = (counts.refused.iter()).map(|(code, count)| (format!("refused: {code}"), *count));
    let released =
        (counts.released.iter()).map(|(why, count)| (format!("released: {why}"), *count));
    let discarded = (counts.discarded > 0).then(|| ("discarded".into(), counts.discarded));
    let rows = [("accepted".into(), counts.accepted)].into_iter();
    (rows.chain(refused).chain(released).chain(discarded))
        .map(|(what, count)| [step.name.clone(), what, number(count)])
        .collect()
}

/// `all` is how many groups these are the oldest of.
pub fn groups(groups: &[GroupView], all: u64, now: Time) -> String {
    if groups.is_empty() {
        return "no open groups\n".into();
    }
    let rows = groups.iter().map(|group| {
        [
            group.id.to_string(),
            group.step.clone(),
            filling(group),
            span(now.since(group.first_arrival)),
            (group.deadline.map(|deadline| due(deadline, now)))
                .or_else(|| closes_at_watermark(group))
                .unwrap_or(NOTHING.into()),
            cut(&key(group)),
        ]
    });
    let mut text = headed(
        ["ID", "STEP", "ITEMS", "AGE", "CLOSES", "KEY"],
        &[2, 3],
        rows,
    );
    if all > groups.len() as u64 {
        text += &format!("the oldest of {}; --limit shows more\n", number(all));
    }
    text
}

pub fn group(group: &GroupView) -> String {
    let lacking = group.size.map(|size| size.saturating_sub(group.count));
    let awaits = group.missing.as_ref().map(Json::to_string);
    let awaits = awaits.or(lacking.map(|count| format!("{} more", number(count))));
    let holds = group.body.as_ref().or(group.contents.as_ref());
    let rows = [
        ("id", Some(group.id.to_string())),
        ("step", Some(group.step.clone())),
        ("key", Some(key(group))),
        ("items", Some(filling(group))),
        ("awaits", awaits),
        ("opened", Some(group.first_arrival.to_string())),
        ("latest", Some(group.last_arrival.to_string())),
        (
            "closes",
            (group.deadline.map(|time| time.to_string())).or_else(|| closes_at_watermark(group)),
        ),
        (
            "holds",
            Some(holds.map_or(UNDECODED.into(), Json::to_string)),
        ),
    ];
    facts(rows)
}

pub fn letter(letter: &LetterView) -> String {
    let holds = letter.item.as_ref();
    facts([
        ("id", Some(letter.id.to_string())),
        ("at", Some(letter.at.to_string())),
        ("stopped", Some(place(letter))),
        ("tries", Some(letter.attempts.to_string())),
        (
            "cause",
            Some(format!("{}: {}", letter.code, letter.message)),
        ),
        (
            "holds",
            Some(holds.map_or(UNDECODED.into(), Json::to_string)),
        ),
    ])
}

fn place(letter: &LetterView) -> String {
    let name = letter.listener.as_ref().or(letter.step.as_ref());
    name.map_or(letter.origin.clone(), |name| {
        format!("{} {name}", letter.origin)
    })
}

fn facts<const N: usize>(rows: [(&str, Option<String>); N]) -> String {
    let line =
        |(name, value): (_, Option<String>)| Some(format!("{name:8}{}\n", harmless(&value?)));
    rows.into_iter().filter_map(line).collect()
}

pub fn letters(letters: &[LetterView], limit: usize) -> String {
    let Some(last) = letters.last() else {
        return "no dead letters\n".into();
    };
    let rows = letters.iter().map(|letter| {
        [
            letter.id.to_string(),
            letter.at.to_string(),
            place(letter),
            letter.attempts.to_string(),
            cut(&format!("{}: {}", letter.code, letter.message)),
        ]
    });
    let mut text = headed(
        ["ID", "AT", "STOPPED AT", "ATTEMPTS", "CAUSE"],
        &[0, 3],
        rows,
    );
    if letters.len() == limit {
        text += &format!("--from {} shows any later ones\n", last.id + 1);
    }
    text
}

pub fn effect(action: &Action, effect: Effect) -> String {
    let (verb, noun) = match action {
        _ if effect.queued => return "queued for the next start\n".into(),
        Action::Release { .. } | Action::ReleaseGroups(_) => ("released", "group"),
        Action::Discard { .. } | Action::DiscardGroups(_) => ("discarded", "group"),
        Action::Forget { .. } => ("forgot", "id"),
        Action::ReplayDeadLetters { .. } => ("replayed", "dead letter"),
        _ => ("discarded", "dead letter"),
    };
    format!("{verb} {}\n", counted(effect.affected, noun))
}

/// Empty if there are no rows.
fn headed<const N: usize>(
    heads: [&str; N],
    numeric: &[usize],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = Vec::from_iter([heads.map(String::from)].into_iter().chain(rows));
    table("", numeric, if rows.len() > 1 { &rows } else { &[] })
}

fn key(group: &GroupView) -> String {
    (group.key.as_ref()).map_or(NOTHING.into(), |key| key.to_text().into())
}

fn filling(group: &GroupView) -> String {
    let count = number(group.count);
    (group.size).map_or(count.clone(), |size| format!("{count} of {}", number(size)))
}

fn closes_at_watermark(group: &GroupView) -> Option<String> {
    Some(format!("at watermark {}", group.window_end?))
}

fn due(deadline: Time, now: Time) -> String {
    match deadline > now {
        true => format!("in {}", span(deadline.since(now))),
        false => "overdue".into(),
    }
}

/// Its two largest units, as a flow writes them.
fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
