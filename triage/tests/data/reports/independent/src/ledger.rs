//! A plain-text ledger reader, with planted bugs.
use std::collections::HashMap;

struct Ledger {
    balances: HashMap<String, u32>,
    months: Vec<u32>,
}

trait Command {
    fn execute(&self, ledger: &mut Ledger, arg: &str) -> u32;
}

struct Withdraw;

impl Command for Withdraw {
    #[inline(never)]
    fn execute(&self, ledger: &mut Ledger, arg: &str) -> u32 {
        ledger.balances["cash"] - arg.parse::<u32>().unwrap_or(0)
    }
}

impl Ledger {
    #[inline(never)]
    fn month_total(&self, month: usize) -> u32 {
        self.months[month]
    }

    #[inline(never)]
    fn quarter_end(&self, quarter: usize) -> u32 {
        self.month_total(quarter * 3) + 1
    }

    #[inline(never)]
    fn transfer(&self, arg: &str) -> u32 {
        let (account, amount) = arg.split_once(':').unwrap();
        let amount = amount.parse::<u32>().unwrap_or(0);
        if amount == 0 {
            return 0;
        }
        let balance = self.balances.get(account).unwrap();
        balance + amount
    }
}

#[inline(never)]
fn parse_cents(text: &str) -> u32 {
    text.parse::<u32>().expect("bad amount")
}

#[inline(never)]
fn short_memo(text: &str) -> &str {
    if text.len() > 8 { &text[..8] } else { text }
}

fn apply(ledger: &mut Ledger, line: &str) -> u32 {
    let (verb, arg) = line.split_once(' ').unwrap_or((line, ""));
    match verb {
        "month" => ledger.month_total(arg.parse().unwrap_or(0)),
        "quarter" => ledger.quarter_end(arg.parse().unwrap_or(0)),
        "move" => ledger.transfer(arg),
        "pay" => parse_cents(arg),
        "split" => arg.split(',').map(parse_cents).sum(),
        "memo" => short_memo(arg).len() as u32,
        "take" => (&Withdraw as &dyn Command).execute(ledger, arg),
        _ => 0,
    }
}

fn main() {
    let path = std::env::args().nth(1).expect("usage: ledger FILE");
    let text = std::fs::read_to_string(path).expect("unreadable file");
    let mut ledger = Ledger { balances: HashMap::from([("cash".into(), 50)]), months: vec![0; 12] };
    for line in text.lines() {
        println!("{}", apply(&mut ledger, line));
    }
}
