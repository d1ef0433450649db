//! The protocol against a directory, with its races played out step by step.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cgfuzz_base::files::{self, content_name};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::log::Log;
use super::pack::{self, Pack};
use super::*;
use crate::store::{Record, Status, Store, TargetStatus};

struct World(tempfile::TempDir);

/// A machine, which forgets all but its folders when it is dropped.
struct Node {
    remote: Remote,
    folder: PathBuf,
    store: Store,
    corpus: CommonCorpus,
    findings: CommonFindings,
}

impl World {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn remote(&self) -> Remote {
        Remote::open(
            &Address::Directory(self.path("remote")),
            IfMissing::Create,
            false,
        )
        .unwrap()
    }

    fn node(&self, name: &str) -> Node {
        let (remote, folder) = (self.remote(), self.path(name).join("corpus"));
        let store = Store::create(&self.path(name).join("crashes")).unwrap();
        let corpus = CommonCorpus::new(&remote, "t", &folder).unwrap();
        Node {
            findings: CommonFindings::new(&remote, &store),
            corpus,
            remote,
            folder,
            store,
        }
    }

    fn packs(&self) -> Vec<PathBuf> {
        files::walk(&self.path("remote/corpus/t/packs")).unwrap()
    }
}

fn contents(folder: &Path) -> BTreeSet<String> {
    files::walk(folder)
        .unwrap()
        .iter()
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

fn set<const N: usize>(inputs: [&str; N]) -> BTreeSet<String> {
    inputs.map(str::to_owned).into()
}

impl Node {
    fn sync(&mut self) -> &mut Self {
        self.findings.receive(drop).unwrap();
        self.findings.send().unwrap();
        self.corpus.download().unwrap();
        self.corpus.send().unwrap();
        self
    }

    fn find(&mut self, input: &str) -> &mut Self {
        fs::write(self.folder.join(content_name(input.as_bytes())), input).unwrap();
        self
    }

    fn inputs(&self) -> BTreeSet<String> {
        contents(&self.folder)
    }

    fn requests(&self) -> usize {
        let traffic = self.remote.traffic();
        traffic.lists + traffic.reads + traffic.writes
    }

    fn file(&mut self, mut record: Record, input: &str) -> &mut Self {
        let mut transaction = self.store.begin().unwrap();
        transaction.stage(input.as_bytes());
        transaction.commit(&mut record).unwrap();
        drop(transaction);
        self
    }

    fn only_record(&self) -> Record {
        let mut records = self.store.list().unwrap().records;
        assert_eq!(records.len(), 1);
        records.remove(0)
    }

    fn change(&mut self, change: impl FnOnce(&mut TargetStatus)) -> &mut Self {
        self.store
            .update(&self.only_record().id, |record| {
                change(record.targets.get_mut("t").unwrap());
            })
            .unwrap();
        self
    }
}

fn record(id: u64, input: &str, hits: u64) -> Record {
    let name = content_name(input.as_bytes());
    let record = json!({
        "format": 1, "id": format!("{id:016x}"), "class": "segv", "line": 7, "message": "", "severity": "low",
        "severity_reason": "", "status": "new", "reproducibility": "always", "replays": {}, "hits": hits,
        "original_size": input.len(), "minimized_size": input.len(), "first_seen": "", "last_seen": "",
        "signature_scheme": 1, "family": "", "minimized": name, "original": name, "stack": [], "report": "",
        "targets": {"t": {
            "status": "new", "sanitizers": cgfuzz_runner::Sanitizers::default(), "is_polished": true,
            "inputs": [{"input": name, "stack": "s", "reproducibility": "always"}],
        }},
    });
    Record::parse(record.to_string().as_bytes()).unwrap()
}

#[test]
fn an_idle_round_costs_the_same_however_much_came_before() {
    let world = World::new();
    let (mut writer, mut reader) = (world.node("a"), world.node("b"));
    for round in 0..60 {
        writer.find(&round.to_string()).sync();
        if round % 20 == 0 {
            let before = reader.sync().requests();
            assert_eq!(reader.sync().requests() - before, 2);
        }
    }
    assert_eq!(reader.sync().inputs().len(), 60);
    drop(reader);
    // A new process reads the label, and no pack that it has.
    assert_eq!(world.node("b").sync().requests(), 3);
    assert_eq!(world.packs().len(), 60, "nothing was sent back");
}

#[test]
fn a_writer_that_is_far_behind_is_still_heard() {
    let world = World::new();
    let (mut late, mut busy) = (world.node("late"), world.node("busy"));
    late.sync();
    for round in 0..40 {
        busy.find(&round.to_string()).sync();
    }
    late.find("late").corpus.send().unwrap();
    assert!(busy.sync().inputs().contains("late"));
}

#[test]
fn a_crowd_makes_a_machine_wait_its_turn() {
    let world = World::new();
    let (mut busy, mut other) = (world.node("busy"), world.node("other"));
    other.sync();
    for round in 0..40 {
        busy.find(&round.to_string()).sync();
    }
    assert!(other.sync().corpus.is_crowded());
    assert!(!other.sync().corpus.is_crowded());
}

#[test]
fn a_compaction_loses_nothing_to_writers_readers_or_another_compaction() {
    let world = World::new();
    let mut writer = world.node("writer");
    for input in (0..20)
        .map(|number| format!("drop {number}"))
        .chain(["keep".to_owned()])
    {
        writer.find(&input).sync();
    }
    let begin = || Compaction::begin(&world.remote(), "t").unwrap();
    let finish = |compaction: Compaction| {
        let mut kept = files::walk(compaction.inputs()).unwrap();
        kept.retain(|path| !fs::read(path).unwrap().starts_with(b"drop"));
        compaction.finish(&kept).unwrap();
    };
    let (first, second) = (begin(), begin());
    writer.find("meanwhile").sync();
    // This reader has listed the packs, and read only the first few.
    let mut reader = feed::Feed::new(&world.remote(), "corpus/t", world.0.path());
    reader
        .poll(|_| Ok(std::collections::HashSet::new()))
        .unwrap();
    let mut read = BTreeSet::new();
    let mut take = |_: &ledger::Ledger, pack: &Pack| {
        read.extend(
            pack.items()
                .iter()
                .map(|item| String::from_utf8_lossy(item).into_owned()),
        );
        Ok(ledger::PackMarks::default())
    };
    reader.read(&mut take).unwrap();
    finish(first);
    finish(second);
    while reader.read(&mut take).unwrap() {}
    assert!(read.is_superset(&set(["keep", "meanwhile"])), "{read:?}");
    writer.sync();
    world.node("writer").sync();
    assert_eq!(
        world.node("new").sync().inputs(),
        set(["keep", "meanwhile"]),
        "what was dropped stays dropped"
    );
}

#[test]
fn a_damaged_pack_is_refused_and_sent_again() {
    let damages: [fn(&Path); 4] = [
        |path| {
            fs::write(
                path,
                fs::read(path)
                    .unwrap()
                    .iter()
                    .map(u8::to_ascii_lowercase)
                    .collect::<Vec<_>>(),
            )
            .unwrap();
        },
        |path| fs::write(path, "").unwrap(),
        |path| fs::File::create(path).unwrap().set_len(1 << 30).unwrap(),
        |path| {
            fs::remove_file(path)
                .and_then(|()| std::os::unix::fs::symlink(path.with_file_name("x"), path))
                .unwrap();
        },
    ];
    for damage in damages {
        let world = World::new();
        world.node("writer").find("INPUT").sync();
        damage(&world.packs()[0]);
        let mut reader = world.node("reader");
        assert_eq!(reader.sync().inputs(), set([]));
        assert!(reader.remote.take_warnings()[0].contains("is damaged"));
        world.node("writer").sync();
        assert_eq!(reader.sync().inputs(), set(["INPUT"]));
    }
}

#[test]
fn what_either_side_has_lost_comes_back() {
    let world = World::new();
    let mut node = world.node("a");
    node.find("input")
        .file(record(1, "crash", 1), "crash")
        .sync();
    fs::remove_dir_all(world.path("remote")).unwrap();
    assert!(node.corpus.download().is_err());
    node.sync();
    fs::remove_file(node.folder.join(content_name(b"input"))).unwrap();
    fs::remove_file(node.store.path(&node.only_record().id, "json")).unwrap();
    let mut node = world.node("a");
    assert_eq!(node.sync().inputs(), set(["input"]));
    assert_eq!(node.only_record().hits, 1);
}

#[test]
fn a_bug_under_two_ids_is_one_finding() {
    let (aliased, sourced) = (
        Record {
            aliases: vec![format!("{:016x}", 1)],
            ..record(2, "x", 4)
        },
        Record {
            sourceless_ids: vec![format!("{:016x}", 1)],
            ..record(2, "x", 4)
        },
    );
    for other in [aliased, sourced] {
        let world = World::new();
        let (mut a, mut b) = (world.node("a"), world.node("b"));
        a.file(record(1, "long", 3), "long").sync();
        b.file(other, "x").sync();
        for node in [a.sync(), b.sync(), world.node("c").sync()] {
            assert_eq!(
                (node.only_record().hits, node.only_record().minimized_size),
                (7, 1)
            );
        }
    }
}

#[test]
fn the_later_status_wins_whoever_comes_last() {
    let world = World::new();
    let (mut a, mut b, mut stale) = (world.node("a"), world.node("b"), world.node("stale"));
    a.file(record(1, "x", 1), "x").sync();
    assert_eq!(b.sync().only_record().status, Status::New);
    a.change(|in_target| in_target.status = Status::Fixed)
        .sync();
    assert_eq!(
        b.change(|in_target| in_target.status = Status::Known)
            .sync()
            .only_record()
            .status,
        Status::Fixed
    );
    stale.sync();
    b.change(TargetStatus::fail_again).sync();
    stale
        .change(|in_target| in_target.is_minimized = false)
        .findings
        .send()
        .unwrap();
    assert_eq!(a.sync().only_record().status, Status::Regressed);
}

#[test]
fn a_bad_record_is_passed_over_and_survives_a_compaction() {
    let world = World::new();
    let mut node = world.node("a");
    node.file(record(1, "good", 1), "good").sync();
    let good = serde_json::to_string(&record(2, "x", 1)).unwrap();
    let mut bad = Pack::new();
    for (json, input) in [
        (good.replace("0000000000000002", "../../escaped"), "x"),
        (good.replace(&content_name(b"x"), "../escaped"), "x"),
        (good.replace("\"t\":", "\"../t\":"), "x"),
        (good.replace("\"format\":1", "\"format\":2"), "x"),
        (good.clone(), "another input"),
        ("[".repeat(100_000), "x"),
    ] {
        let mut item = Vec::new();
        [json.as_str(), input]
            .iter()
            .for_each(|part| pack::frame(&mut item, part.as_bytes()));
        bad.push(&item);
    }
    let name = Log::new(&node.remote, findings::FOLDER)
        .publish(&bad)
        .unwrap();
    assert_eq!(node.sync().only_record().minimized, content_name(b"good"));
    assert_eq!(node.remote.take_warnings().len(), bad.len());
    node.store
        .update(&node.only_record().id, |record| record.hits += 1)
        .unwrap();
    assert_eq!(
        node.sync().remote.compact_findings().unwrap().packs_removed,
        2
    );
    assert!(world.path("remote/findings/packs").join(name).exists());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_of_events_converges(steps in prop::collection::vec((0..3_usize, 0..6_u8, "[ab]{1,6}"), 1..16)) {
        let world = World::new();
        let mut nodes: Vec<_> = ["0", "1", "2"].iter().map(|name| world.node(name)).collect();
        let (mut inputs, mut crashes, mut hits) = (BTreeSet::new(), Vec::new(), 0);
        for (number, step, input) in steps {
            let node = &mut nodes[number];
            match step {
                0 => drop(inputs.insert(input.clone()).then(|| node.find(&input))),
                1 | 2 => {
                    hits += 5;
                    if node.store.update(&record(1, "", 0).id, |record| record.hits += 5).unwrap().is_none() {
                        node.file(record(1, &input, 5), &input);
                        crashes.push((input.len(), content_name(input.as_bytes())));
                    }
                }
                3 => *node = world.node(&number.to_string()),
                4 => drop(node.remote.compact_findings().unwrap()),
                _ => drop(node.sync()),
            }
        }
        nodes.push(world.node("new"));
        nodes.iter_mut().for_each(|node| _ = node.sync());
        for node in &mut nodes {
            let sent = node.remote.traffic().writes;
            prop_assert_eq!(node.sync().remote.traffic().writes, sent, "a merge is not sent on");
            prop_assert_eq!(&node.inputs(), &inputs);
            if let Some((_, smallest)) = crashes.iter().min() {
                let record = node.only_record();
                prop_assert_eq!((record.hits, &record.minimized), (hits, smallest));
                prop_assert_eq!(&content_name(&fs::read(node.store.path(&record.id, "bin")).unwrap()), smallest);
            }
        }
    }

    #[test]
    fn a_pack_gives_back_its_items_and_notices_any_change(
        items in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..20), 0..8),
        place in any::<prop::sample::Index>(),
    ) {
        let mut pack = Pack::new();
        items.iter().for_each(|item| pack.push(item));
        let (name, mut bytes) = (pack::name_of(pack.bytes()), pack.bytes().to_vec());
        let checked = Pack::check(&name, bytes.clone()).unwrap();
        prop_assert_eq!(checked.items(), items);
        *place.get_mut(&mut bytes) ^= 0x81;
        prop_assert!(Pack::check(&name, bytes).is_none());
    }
}
