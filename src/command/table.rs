//! Text in columns.

/// Each line begins with `indent`. The columns in `numeric` are set flush right.
pub fn table<const N: usize>(indent: &str, numeric: &[usize], rows: &[[String; N]]) -> String {
    let rows = Vec::from_iter(
        rows.iter()
            .map(|row| row.each_ref().map(|cell| harmless(cell))),
    );
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(widths).enumerate();
        let cells = cells.map(|(column, (cell, width))| {
            let padding = " ".repeat(width - cell.chars().count());
            match numeric.contains(&column) {
                true => padding + cell,
                false => format!("{cell}{padding}"),
            }
        });
        text.extend([indent, Vec::from_iter(cells).join("  ").trim_end(), "\n"]);
    }
    text
}

/// A message's text must not break a line, or steer the terminal.
pub fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}
