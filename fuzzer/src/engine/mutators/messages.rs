//! Mutations of a server's input as a sequence of messages: they are moved whole, and changed one at a time.

use std::ops::Range;

use cgfuzz_runner::messages;

use super::Tokens;
use crate::random::RandExt;

/// Drops, repeats, moves, borrows, splits or merges messages. Returns whether that applied.
pub fn rearrange(
    rand: &mut impl RandExt,
    input: &mut Vec<u8>,
    donor: &[u8],
    tokens: &Tokens,
    max_size: usize,
) -> bool {
    let mut made = Vec::new();
    let mut list = messages::split(input);
    let foreign = messages::split(donor);
    let place = rand.under(list.len());
    // A session's state builds up, so the end is the most likely place for something new.
    let gap = if rand.one_in(2) {
        list.len()
    } else {
        rand.under(list.len() + 1)
    };
    let borrowed = rand.under(foreign.len());
    match rand.under(10) {
        0 if list.len() > 1 => drop(list.remove(place)),
        1 => list.insert(gap, list[place]),
        2 if list.len() > 1 => {
            let moved = list.remove(place);
            list.insert(gap.min(list.len()), moved);
        }
        3 | 4 => list.insert(gap, foreign[borrowed]),
        5 => list[place] = foreign[borrowed],
        6 => {
            list.truncate(gap);
            list.extend(&foreign[borrowed..]);
        }
        7 if list[place].len() > 1 => {
            let (head, tail) = list[place].split_at(split_point(rand, list[place]));
            list.splice(place..=place, [head, tail]);
        }
        8 if place > 0 => {
            made = [list[place - 1], list[place]].concat();
            list.splice(place - 1..=place, [made.as_slice()]);
        }
        9 if tokens.insert(rand, &mut made, max_size) => {
            made.extend(line_break(list[place]));
            list.insert(gap, &made);
        }
        _ => return false,
    }
    let mutant = messages::join(&list);
    let applies = mutant.len() <= max_size && mutant != *input;
    if applies {
        *input = mutant;
    }
    applies
}

/// Mostly the end of a line, if there is one within the message.
fn split_point(rand: &mut impl RandExt, message: &[u8]) -> usize {
    let anywhere = 1 + rand.under(message.len() - 1);
    let line_end = message[anywhere - 1..message.len() - 1]
        .iter()
        .position(|&byte| byte == b'\n');
    match line_end {
        Some(distance) if !rand.one_in(4) => anywhere + distance,
        _ => anywhere,
    }
}

fn line_break(message: &[u8]) -> &'static [u8] {
    match message {
        [.., b'\r', b'\n'] => b"\r\n",
        [.., b'\n'] => b"\n",
        _ => b"",
    }
}

/// Where one message lies, if the input has several. The later ones are favoured: a change to an early one, such as a
/// login, often makes the server ignore the rest.
pub fn choose(rand: &mut impl RandExt, input: &[u8]) -> Option<Range<usize>> {
    let mut ranges = messages::ranges(input);
    let place = rand.under(ranges.len()).max(rand.under(ranges.len()));
    (ranges.len() > 1).then(|| ranges.swap_remove(place))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use libafl_bolts::rands::StdRand;

    use super::*;

    #[test]
    fn messages_move_whole_and_the_size_limit_holds() {
        let parent = messages::join(&[b"A\nB\n", b"C\n"]);
        let tokens = Tokens::new(&[b"QUIT".to_vec()]);
        let mut rand = StdRand::with_seed(1);
        let mut seen = HashSet::new();
        for round in 0..2000 {
            let mut mutant = parent.clone();
            let max_size = parent.len() + round % 20;
            let applied = rearrange(&mut rand, &mut mutant, b"D\n", &tokens, max_size);
            assert!(mutant.len() <= max_size);
            assert_eq!(applied, mutant != parent);
            seen.insert(String::from_utf8(messages::split(&mutant).join(&b'|')).unwrap());
        }
        for expected in [
            "C\n",
            "C\n|A\nB\n",
            "A\nB\n|C\n|C\n",
            "A\nB\n|D\n",
            "A\n|B\n|C\n",
            "A\nB\nC\n",
            "A\nB\n|C\n|QUIT\n",
        ] {
            assert!(seen.contains(expected), "{expected:?}");
        }
    }
}
