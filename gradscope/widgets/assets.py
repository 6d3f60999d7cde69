"""The JavaScript and CSS in static/, ready for a widget or a page."""

import functools
import re
from importlib.resources import files

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)


def _read(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


@functools.cache
def stylesheet(*names: str) -> str:
    return "\n".join(map(_read, names))


@functools.cache
def script(entry: str) -> str:
    """A module joined with those it imports: a widget's code has no address for relative imports to start from.

    The modules then share one scope, so their top-level names must differ.
    """
    modules: dict[str, str] = {}

    def include(name: str) -> None:
        if name not in modules:
            text = _read(name)
            for imported in _IMPORT.findall(text):
                include(imported)
            modules[name] = _IMPORT.sub("", text)

    include(entry)
    return "\n".join(modules.values())
