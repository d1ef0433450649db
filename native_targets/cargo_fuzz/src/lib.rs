//! A record parser with two planted panics.

pub fn parse(data: &[u8]) -> Option<usize> {
    match data.split_first_chunk()? {
        (b"PICK", table) => pick(table),
        (b"NAME", text) => Some(name_length(text)),
        _ => None,
    }
}

fn pick(table: &[u8]) -> Option<usize> {
    let index = usize::from(*table.first()?);
    Some(table[index].into()) // planted: the index is not checked
}

fn name_length(text: &[u8]) -> usize {
    std::str::from_utf8(text).unwrap().chars().count() // planted: the text may not be UTF-8
}
