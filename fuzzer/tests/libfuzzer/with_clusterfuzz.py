"""Has ClusterFuzz's own libFuzzer engine drive a harness. Usage: with_clusterfuzz.py HARNESS"""

import os
import sys
from pathlib import Path

import clusterfuzz.environment
import clusterfuzz.fuzz
import clusterfuzz.stacktraces

HARNESS = sys.argv[1]
ENGINE = clusterfuzz.fuzz.get_engine("libFuzzer")


def folder(name, **files):
    Path(name).mkdir()
    for file, content in files.items():
        Path(name, file).write_text(content)
    return os.path.abspath(name)


def parsed(log):
    crash = clusterfuzz.stacktraces.StackParser(fuzz_target="h").parse(log)
    return crash.crash_type.split("\n")[0], crash.crash_state.split()


def fuzz(planted, seconds, *flags):
    os.environ["PLANTED"] = planted
    corpus = folder(f"corpus-{planted}", seed="a")
    options = ENGINE.prepare(corpus, HARNESS, os.path.dirname(HARNESS))
    options.arguments = [*options.arguments, "-seed=1", *flags]
    options.analyze_dictionary = False
    return corpus, ENGINE.fuzz(HARNESS, options, folder(f"crashes-{planted}"), seconds)


def check_a_clean_search():
    corpus, result = fuzz("path", 60, "-runs=20000")
    assert not result.crashes, result.logs
    stats = result.stats
    assert stats["number_of_executed_units"] == 20000, stats
    assert stats["startup_crash_count"] == 0 and stats["edges_total"] > 10, stats
    assert stats["new_edges"] > 0 and stats["edge_coverage"] > stats["initial_edge_coverage"] > 0, stats
    assert stats["new_units_added"] == len(os.listdir(corpus)) - 1 > 0, stats


def check_a_crash(planted, kind, state, *flags):
    _, result = fuzz(planted, 100, *flags)
    [crash] = result.crashes
    assert Path(crash.input_path).read_bytes().startswith(planted.encode()), result.logs
    assert parsed(crash.stacktrace) == (kind, state), (parsed(crash.stacktrace), crash.stacktrace)
    again = ENGINE.reproduce(HARNESS, crash.input_path, list(flags), 100)
    assert again.return_code in (70, 71, 77), (again.return_code, again.output)
    assert parsed(again.output) == (kind, state), (parsed(again.output), again.output)


def check_merging():
    os.environ["PLANTED"] = "path,heap"
    inputs = folder("unmerged", one="a", two="ax", three="b", four="heap")
    merged, bad = folder("merged"), folder("bad")
    result = ENGINE.minimize_corpus(HARNESS, [], [inputs], merged, bad, 100)
    assert sorted(path.read_text() for path in Path(merged).iterdir()) == ["a", "b"], result.logs
    assert [path.read_text() for path in Path(bad).iterdir()] == ["heap"], result.logs
    assert result.stats["edge_coverage"] > 0, result.stats


def check_reducing():
    os.environ["PLANTED"] = "heap"
    long = os.path.join(folder("long", input="heap and more"), "input")
    assert ENGINE.minimize_testcase(HARNESS, [], long, os.path.abspath("short"), 100).return_code == 0
    assert Path("short").read_text() == "heap"
    assert ENGINE.cleanse(HARNESS, [], long, os.path.abspath("blank"), 100).return_code == 0
    assert Path("blank").read_text() == "heap".ljust(13)


with clusterfuzz.environment.Environment("libFuzzer", "address", HARNESS) as environment:
    environment.set_value("FUZZ_INPUTS_DISK", folder("disk"))
    environment.set_value("FUZZ_TEST_TIMEOUT", "3600")
    environment.set_value("ASAN_OPTIONS", "detect_leaks=1")
    os.mkdir("lib")
    os.rename("cgfuzz", "lib/cgfuzz.bin")
    assert clusterfuzz.fuzz.get_fuzz_targets(os.getcwd()) == [HARNESS]
    check_a_clean_search()
    check_a_crash("heap", "Heap-buffer-overflow", ["overflow", "fail_on_a_word", "planted.c"])
    check_a_crash("abrt", "Fatal-signal", ["give_up", "fail_on_a_word", "planted.c"])
    check_a_crash("leak", "Direct-leak", ["fail_on_a_word", "planted.c"])
    check_a_crash("huge", "Out-of-memory", ["h"], "-malloc_limit_mb=200")
    check_merging()
    check_reducing()
