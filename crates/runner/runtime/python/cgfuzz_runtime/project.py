"""Puts the folders of `--project` first on `sys.path`.

Where cgfuzz has installed the project, its modules are links to the user's files. They are imported under
those files' paths, while their packages still find the compiled and generated modules beside the links.
"""

import os
import sys
from importlib import machinery
from importlib.util import spec_from_file_location
from types import ModuleType

LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


class LinkFinder(machinery.FileFinder):
    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec is None or spec.origin is None or not os.path.islink(spec.origin):
            return spec
        return spec_from_file_location(
            fullname,
            os.path.realpath(spec.origin),
            submodule_search_locations=spec.submodule_search_locations,
        )


def put_first(folders: list[str]) -> None:
    beginnings = tuple(folder + os.sep for folder in folders)

    def finder_for(path: str) -> LinkFinder:
        if not (path + os.sep).startswith(beginnings) or not os.path.isdir(path):
            raise ImportError(path)
        return LinkFinder(path, *LOADERS)

    sys.path_hooks.insert(0, finder_for)
    sys.path[:0] = folders
