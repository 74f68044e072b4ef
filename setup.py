"""This script builds the source folders as one package, and compiles the marked modules."""

import ast
import configparser
import json
import os
import re
import shlex
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

TREE = Path("build/tree")
COMPILE_MARK = "# parleymq: compiled\n"


def link_tree() -> None:
    """Lay the folders out under the names they are imported by, as mypy needs them."""
    settings = configparser.ConfigParser()
    settings.read("setup.cfg")
    folders = dict(
        line.split(" = ") for line in settings["options"]["package_dir"].strip().splitlines()
    )
    root = TREE / "parleymq"
    root.mkdir(parents=True, exist_ok=True)
    top_level = Path(folders.pop("parleymq"))
    sources = {path.name: path for path in top_level.iterdir() if path.name != "__pycache__"}
    sources |= {name.split(".")[1]: Path(folder) for name, folder in folders.items()}
    for link in root.iterdir():
        if link.is_symlink() and not link.exists():
            link.unlink()
    for name, source in sources.items():
        if not (root / name).is_symlink():
            (root / name).symlink_to(os.path.relpath(source, root))


def can_compile() -> bool:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")[0]
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return bool(shutil.which(compiler)) and headers.exists()


def extensions() -> list[Extension]:
    wanted = os.environ.get("PARLEYMQ_COMPILE")
    if wanted == "1" and not can_compile():
        raise SystemExit("PARLEYMQ_COMPILE=1 needs a C compiler and Python's headers")
    if wanted == "0" or not can_compile():
        return []
    from mypyc.build import mypycify

    modules = sorted(
        path
        for folder, _, names in os.walk(TREE, followlinks=True)
        for path in (Path(folder, name) for name in names if name.endswith(".py"))
        if path.read_text(encoding="utf-8").startswith(COMPILE_MARK)
    )
    os.environ["MYPYPATH"] = str(TREE)
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    compiled = mypycify(
        [*options, *map(str, modules)],
        group_name="parleymq.hot",
        opt_level=os.environ.get("MYPYC_OPT_LEVEL", "2"),
        debug_level="0",
        multi_file=True,
    )
    for module in modules:
        name = "___".join(module.relative_to(TREE).with_suffix("").parts)
        add_docstrings(module, Path("build", f"__native_{name}.c"))
    return compiled


def add_docstrings(module: Path, translated: Path) -> None:
    """mypyc keeps signatures for `help`, but no docstrings, so these are put into its C."""
    code = translated.read_text(encoding="utf-8")
    signature = r'PyDoc_STR\("[^\n]*--\\n\\n"(?=\))'
    for node in ast.parse(module.read_text(encoding="utf-8")).body:
        places: list[tuple[Any, str, str]] = []
        if isinstance(node, ast.FunctionDef):
            places = [(node, rf'\{{"{node.name}", \(PyCFunction\).*?{signature}', r"\g<0> ")]
        elif isinstance(node, ast.ClassDef):
            places = [(node, rf'tp_name = "{node.name}",[^}}]*?{signature}', r"\g<0> ")]
            for each in (each for each in node.body if isinstance(each, ast.FunctionDef)):
                method = rf"___{node.name}___{each.name},\s+METH.*?{signature}"
                getter = rf"(___{node.name}_get_{each.name},\s+NULL, )NULL"
                places += [(each, method, r"\g<0> "), (each, getter, r"\1")]
        for documented, place, kept in places:
            if (text := ast.get_docstring(documented)) and not documented.name.startswith("_"):
                code = re.sub(place, kept + json.dumps(text).replace("\\", r"\\"), code, count=1)
    translated.write_text(code, encoding="utf-8")


class ParallelBuild(build_ext):
    """This command compiles an extension's files on every core, where setuptools uses one."""

    def build_extensions(self) -> None:
        compile_files = self.compiler.compile

        def compile_each(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda file: compile_files([file], **options)[0], sources))

        self.compiler.compile = compile_each
        # mypyc puts the headers of a dotted group where its other files do not look for them.
        self.compiler.add_include_dir("build/parleymq")
        super().build_extensions()


link_tree()
setup(
    packages=find_packages(str(TREE)),
    ext_modules=extensions(),
    cmdclass={"build_ext": ParallelBuild},
)
