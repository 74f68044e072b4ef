"""Compiles and runs a test's own Java program, with libraries from Maven."""

from pathlib import Path

from testbed.dependencies import cached, output_of
from testbed.programs import require

_POM = """<project>
<modelVersion>4.0.0</modelVersion>
<groupId>parleymq</groupId><artifactId>tests</artifactId><version>1</version>
<dependencies>{}</dependencies>
</project>"""
_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
)
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


class JavaProgram:
    """One source file in the default package. Libraries are `group:artifact:version`."""

    def __init__(self, source, *libraries):
        java, javac, maven = require("java"), require("javac"), require("mvn")
        source = Path(source)

        def fetch(folder):
            listed = "".join(_DEPENDENCY.format(*library.split(":")) for library in libraries)
            (folder / "pom.xml").write_text(_POM.format(listed))
            output_of([maven, "-B", "-q", _COPY, "-DoutputDirectory=jars"], cwd=folder)

        def build(folder):
            output_of([javac, "-encoding", "UTF-8", "-cp", jars, "-d", folder, source])

        jars = f"{cached('maven', libraries, fetch)}/jars/*"
        classes = cached("classes", (libraries, source.read_text()), build)
        quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        self.command = [java, *quick_start, "-cp", f"{classes}:{jars}", source.stem]

    def run(self, *arguments, **options):
        """What it prints. It must succeed."""
        return output_of([*self.command, *arguments], **options)
