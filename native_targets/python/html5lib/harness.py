"""Parse an HTML page. Any text is a valid one, so every exception is a finding."""

import sys

import atheris

with atheris.instrument_imports():
    import html5lib
    import html5lib.treebuilders.etree


def TestOneInput(data: bytes) -> None:
    html5lib.parse(data.decode("utf-8", "replace"))


if __name__ == "__main__":
    atheris.Setup(sys.argv, TestOneInput)
    atheris.Fuzz()
