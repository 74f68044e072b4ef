"""The files around a new stack's module."""

import importlib.resources
import importlib.util
import keyword
import re

from parleymq.stacks.kit.identity import VERSION

_PROJECT = """\
[build-system]
requires = ["setuptools>=68"]
build-backend = "setuptools.build_meta"

[project]
name = "{package}"
version = "0.1.0"
description = "{stack} for ParleyMQ"
readme = "README.md"
requires-python = ">=3.11"
dependencies = ["parleymq>={release}"]

[project.optional-dependencies]
test = ["pytest"]

[project.entry-points.parleymq]
{package} = "{module}"

[tool.pytest.ini_options]
testpaths = ["tests"]
pythonpath = ["src"]
"""
_TESTS = '''\
"""The conformance kit, on {stack}."""

from parleymq.testing.conformance import Conformance


class TestStack(Conformance):
    modules = ("{module}",)
'''
_README = """\
# {package}

{stack} for ParleyMQ. The whole stack is `src/{module}/__init__.py`.

| Command | What it does |
| --- | --- |
| `pytest` | Runs the conformance kit on the source |
| `pip install .` | Installs it. Both ends need it; peers without it use an older version |
| `parleymq stacks` | Lists it, with this package's name |
| `parleymq stacks diff {family} {base} {version}` | Shows what you have changed |
| `pytest --parleymq-record` | Records its bytes when you release it. Commit `tests/recordings/` |

A released stack never changes; a change is a new version.
"""
_FOREIGN_README = """\
# {package}

{stack} for ParleyMQ. The whole stack is `src/{module}/__init__.py`. It begins as a small
protocol of lines, which you change into yours.

| Command | What it does |
| --- | --- |
| `pytest` | Talks to the source in a real router |
| `pip install .` | Installs it. Every port of the router then serves it |
| `parleymq stacks` | Lists it, with this package's name |
"""


def module_name(folder: str) -> str:
    """Derive a module name from the folder's name, without hiding an installed module."""
    name = re.sub(r"[^a-z0-9]+", "_", folder.lower()).strip("_") or "stack"
    if name.isidentifier() and not keyword.iskeyword(name):
        found = importlib.util.find_spec(name)
        if found is None or found.origin is None:
            return name
    return f"parleymq_{name}"


def package_name(module: str) -> str:
    return module.replace("_", "-")


def files(module: str, family: str, version: int, base: int, source: str) -> dict[str, str]:
    """Return the text of each of the package's files, by path."""
    words = _words(module, family, version) | {"base": str(base)}
    return _common_files(words, source) | {
        "tests/test_conformance.py": _TESTS.format(**words),
        "README.md": _README.format(**words),
    }


def foreign_files(module: str, family: str, version: int) -> dict[str, str]:
    """Return the files of a package for someone else's protocol, from the two templates."""
    words = _words(module, family, version)

    def filled(template: str) -> str:
        text = (importlib.resources.files(__package__) / template).read_text(encoding="utf-8")
        text = text.replace(f"{__package__}.foreign_stack", module)
        return text.replace('VERSION = "template", 1', f'VERSION = "{family}", {version}')

    return _common_files(words, filled("foreign_stack.py")) | {
        "tests/test_protocol.py": filled("foreign_tests.py"),
        "README.md": _FOREIGN_README.format(**words),
    }


def _words(module: str, family: str, version: int) -> dict[str, str]:
    return {
        "module": module,
        "package": package_name(module),
        "family": family,
        "version": str(version),
        "stack": f"{family} {version}",
        "release": VERSION,
    }


def _common_files(words: dict[str, str], source: str) -> dict[str, str]:
    return {
        f"src/{words['module']}/__init__.py": source,
        "pyproject.toml": _PROJECT.format(**words),
        ".gitignore": "__pycache__/\n*.egg-info/\nbuild/\ndist/\n",
    }
