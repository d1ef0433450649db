fn index(text: &str) -> u8 {
    text.as_bytes()[text.len()]
}

fn parse(text: &str) -> u8 {
    text.parse().unwrap()
}

fn main() {
    let text = std::io::read_to_string(std::io::stdin()).unwrap_or_default();
    let number = match text.as_str() {
        "index" => index(&text),
        "parse" => parse(&text),
        "caught" => std::panic::catch_unwind(|| parse(&text)).unwrap_or(0),
        _ => 0,
    };
    println!("{number}");
}
