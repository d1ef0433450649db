//! The LCOV client against a server that follows WuppieFuzz's bytes, and against ones that do not.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use cgfuzz_http::service::lcov::{Channel, DUMP, LineTable, MAX_REPLY};
use proptest::prelude::*;

const PATIENCE: Duration = Duration::from_mins(1);
const TEXT: &[u8] =
    b"TN:\nSF:app.py\nDA:7,1,-\nDA:3,0,-\r\nDA:x,1\nLF:2\nLH:1\nend_of_record\nDA:9,1\n";

fn block(text: &[u8]) -> Vec<u8> {
    [&[0x11][..], &(text.len() as u32).to_le_bytes(), text].concat()
}

/// One dump from a server that answers by `reply`, and then closes.
fn dump(
    patience: Duration,
    reply: impl FnOnce(&mut TcpStream) -> io::Result<()> + Send,
) -> io::Result<Vec<u8>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut channel = Channel::new(TcpStream::connect(listener.local_addr()?)?)?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut stream, mut request) = (listener.accept().unwrap().0, [0; 8]);
            stream.set_nodelay(true).unwrap();
            stream.read_exact(&mut request).unwrap();
            assert_eq!(request, [0x01, 0xC0, 0xC0, 0x10, 0x07, 0x40, 0x01, 0x01]);
            let _ = reply(&mut stream); // the client may have given up
        });
        let answer = channel.ask(DUMP, patience);
        drop(channel);
        answer
    })
}

#[test]
fn a_reply_may_come_in_blocks_and_a_byte_at_a_time() {
    let bytes = [
        vec![0x01, 0xC1, 0xC0],
        block(&TEXT[..9]),
        block(&TEXT[9..]),
        vec![0x20],
    ]
    .concat();
    let text = dump(PATIENCE, |stream| {
        bytes.iter().try_for_each(|&byte| {
            std::thread::sleep(Duration::from_millis(1));
            stream.write_all(&[byte])
        })
    });
    let mut lines = LineTable::default();
    assert_eq!(lines.read(&text.unwrap()), [0]);
    assert_eq!(
        (lines.files, lines.places),
        (vec!["app.py".to_owned()], vec![(0, 7), (0, 3)])
    );
}

#[test]
fn a_huge_reply_loses_no_line() {
    let records = (1..=300_000)
        .map(|line| format!("DA:{line},1,-\n"))
        .collect::<Vec<_>>()
        .concat();
    let bytes = [
        block(format!("SF:big.py\n{records}").as_bytes()),
        vec![0x20],
    ]
    .concat();
    assert_eq!(
        LineTable::default()
            .read(&dump(PATIENCE, |stream| stream.write_all(&bytes)).unwrap())
            .len(),
        300_000
    );
}

#[test]
fn a_reply_that_trickles_for_ever_is_given_up() {
    let trickle = |stream: &mut TcpStream| loop {
        stream.write_all(&block(b"TN:\n"))?;
        std::thread::sleep(Duration::from_millis(10));
    };
    assert_eq!(
        dump(Duration::from_millis(200), trickle)
            .unwrap_err()
            .kind(),
        ErrorKind::TimedOut
    );
}

#[test]
fn a_malformed_reply_is_an_error() {
    let too_long = [&[0x11][..], &(MAX_REPLY as u32 + 1).to_le_bytes()].concat();
    for (bytes, kind) in [
        (&b"HTTP/1.1 400"[..], ErrorKind::InvalidData),
        (&[0x10], ErrorKind::InvalidData),
        (&too_long, ErrorKind::InvalidData),
        (&block(TEXT)[..20], ErrorKind::UnexpectedEof),
        (&block(TEXT), ErrorKind::UnexpectedEof),
    ] {
        assert_eq!(
            dump(PATIENCE, |stream| stream.write_all(bytes))
                .unwrap_err()
                .kind(),
            kind
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_known_lines_and_the_same_again(text in "((SF:.{0,3}|DA:[-0-9]{0,11},[-0-9a-z.]{0,3}|end_of_record|.{0,5})\r?\n){0,20}") {
        let mut lines = LineTable::default();
        let hit = lines.read(text.as_bytes());
        prop_assert!(hit.iter().all(|&line| (line as usize) < lines.places.len()));
        prop_assert_eq!(lines.read(text.as_bytes()), hit);
    }
}
