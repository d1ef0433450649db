use libafl::common::nautilus::grammartec::tree::TreeLike;
use libafl_bolts::rands::StdRand;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Grammar;

const JSON: &str = include_str!("../../../native_targets/grammars/json.grammar");
const URL: &str = include_str!("../../../native_targets/grammars/url.grammar");

fn grammar(text: &str) -> Grammar {
    Grammar::from_text(text.as_bytes()).unwrap()
}

fn accepts(grammar: &Grammar, input: &[u8]) -> bool {
    let tree = grammar.parse(input);
    tree.inspect(|tree| assert_eq!(tree.unparse_to_vec(&grammar.nautilus), input))
        .is_some()
}

fn samples(grammar: &Grammar, count: usize) -> impl Iterator<Item = Vec<u8>> {
    let nautilus = &grammar.nautilus;
    let mut rand = StdRand::with_seed(1);
    let size = nautilus.get_min_len_for_nt(Grammar::start()) + 30;
    (0..count).map(move |_| {
        nautilus
            .generate_tree_from_nt(&mut rand, Grammar::start(), size)
            .unparse_to_vec(nautilus)
    })
}

#[test]
fn the_json_example_agrees_with_a_json_parser() {
    let json = grammar(JSON);
    for sample in samples(&json, 500) {
        assert!(
            serde_json::from_slice::<serde::de::IgnoredAny>(&sample).is_ok(),
            "{}",
            sample.escape_ascii()
        );
        assert!(accepts(&json, &sample));
    }
    let long = format!("[{}0]\n", r#"{"key\\": [1.5e3, null]}, "#.repeat(150));
    assert!(accepts(&json, long.as_bytes()));
    for wrong in ["", "[1,]", "01", "{\"a\"}", "[[]"] {
        assert!(!accepts(&json, wrong.as_bytes()), "{wrong}");
    }
}

#[test]
fn the_url_example_takes_urls() {
    let url = grammar(URL);
    assert!(accepts(
        &url,
        b"https://me:pw@[::1]:8080/a/../b%20c?x=1&y#top"
    ));
    assert!(!accepts(&url, b"http://a b"));
}

#[test]
fn dialects_mean_the_same() {
    for text in [
        "list = '{' item{1,2} \"\\\\\" '}'\nitem = [ab]",
        "\u{feff}# a list\r\n<list> ::= '{', <item>, <item>?, '\\x5c}' ;\r\n\r\n<item> ::=\r\n | 'a' // one\r\n | 'b' ;",
        "list->'{' item (item|) '\\\\}'\ritem: 'a'\ritem: 'b'",
        r#"// Nautilus
        [["List", "\\{{Items:x}\\\\}"], ["Items", "{Item}"], ["Items", "{Item}{Item}"], ["Item", "a"], ["Item", "b"]]"#,
    ] {
        let list = grammar(text);
        let taken = ["{a\\}", "{ba\\}", "{\\}", "{aaa\\}", "{c\\}"]
            .map(|input| accepts(&list, input.as_bytes()));
        assert_eq!(taken, [true, true, false, false, false], "{text}");
    }
}

#[test]
fn a_wrong_line_is_named() {
    let deep = format!("b = {}", "(".repeat(100_000));
    let many = format!("b = {}", "[^a]|".repeat(100));
    for (wrong, words) in [
        ("b = c", "`c` has no rule"),
        ("b = b 'x'", "`b` never ends"),
        ("b = 'x", "closing ' is missing"),
        ("b = ('x'\nc = 'y'", "never closed"),
        ("b = 'x')", "found `)`"),
        ("b = '\\q'", "no escape"),
        ("b = [z-a]", "backwards"),
        ("b = [ a ]", "optional"),
        ("b = a { a }", "braces hold a count"),
        ("b = a{99999999999999999999999}", "braces hold a count"),
        ("b = “x”", "curly"),
        ("b = (a{200}){200}", "over 1000 rules"),
        (&deep, "nest over"),
        (&many, "over 20000 alternatives"),
    ] {
        let (line, problem) = Grammar::from_text(format!("a = 'a'\r\n\r\n{wrong}\n").as_bytes())
            .err()
            .unwrap();
        assert!(
            line == 3 && problem.contains(words),
            "{words}: line {line}: {problem}"
        );
    }
    for wrong in [
        r#"["B", "{C}"]"#,
        r#"["B", "{B}"]"#,
        r#"["B", "{ "]"#,
        r#"["B", 1]"#,
    ] {
        let text = format!("[\n[\"A\", \"[\\\"\"],\n{wrong}\n]");
        assert_eq!(
            Grammar::from_text(text.as_bytes()).err().unwrap().0,
            3,
            "{wrong}"
        );
    }
}

#[test]
fn an_ambiguous_grammar_gives_up_on_a_long_input() {
    let pairs = grammar("s = s s | 'a' | ''");
    assert!(accepts(&pairs, &[b'a'; 20]));
    assert!(!accepts(&pairs, &[b'a'; 4000]));
}

fn expression() -> impl Strategy<Value = String> {
    let parts = ["a", "b", "c", "''", "'x'", "'{'", "'\\\\'", "'xy'", "[x-z]"];
    prop::sample::select(parts.to_vec())
        .prop_map(str::to_owned)
        .prop_recursive(3, 12, 2, |inner| {
            let joint = prop::sample::select(vec![" ", "|", "* ", "? ", "+|", "{0,2}"]);
            (inner.clone(), joint, inner)
                .prop_map(|(left, joint, right)| format!("({left}{joint}{right})"))
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_a_grammar_generates_it_parses(a in expression(), b in expression(), c in expression()) {
        let grammar = grammar(&format!("a = {a} | b\nb = {b} | c\nc = {c} | 'z'"));
        for sample in samples(&grammar, 10) {
            prop_assert!(accepts(&grammar, &sample), "{}", sample.escape_ascii());
        }
    }

    #[test]
    fn a_damaged_grammar_is_refused_or_works(at in 0..URL.len(), removed in 0..9_usize, byte in any::<u8>()) {
        let mut text = URL.as_bytes().to_vec();
        text.splice(at..(at + removed).min(URL.len()), [byte]);
        match Grammar::from_text(&text) {
            Ok(grammar) => prop_assert!(samples(&grammar, 3).all(|sample| accepts(&grammar, &sample))),
            Err((line, _)) => prop_assert!((1..=URL.lines().count() + 2).contains(&line)),
        }
    }
}
