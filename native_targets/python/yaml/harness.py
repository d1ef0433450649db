"""Load a YAML document with PyYAML's pure-Python parser, without building its values."""

import contextlib
import sys

import atheris

with atheris.instrument_imports():
    import yaml


def TestOneInput(data: bytes) -> None:
    with contextlib.suppress(yaml.YAMLError):
        yaml.compose(data.decode("utf-8", "replace"), Loader=yaml.SafeLoader)


if __name__ == "__main__":
    atheris.Setup(sys.argv, TestOneInput)
    atheris.Fuzz()
