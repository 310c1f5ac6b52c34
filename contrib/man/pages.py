"""Makes the man pages, and the index in docs/api.md, from the headers and the commands' help.

pages.py man TOP DIRECTORY VERSION    writes DIRECTORY/man1/ and DIRECTORY/man3/
pages.py index TOP                    prints the index
"""

import ast
import re
import sys
from dataclasses import dataclass
from pathlib import Path

HEADERS = "types", "context", "group", "region", "endpoint", "api", "plugin"
COMMANDS = {
    "fanwire-cast": "contrib/cli/cast/cast.c",
    "fanwire-run": "contrib/cli/run.c",
    "fanwire-info": "contrib/cli/info.c",
    "fanwire-perf": "contrib/cli/perf/perf.c",
    "fanwire-conformance": "tests/conformance/main.c",
}
EXPORT = "FANWIRE_EXPORT "
COMMENT = re.compile(r"^/\*(.*?)\*/\n", re.S | re.M)
PLUMBING = re.compile(
    r"^(#ifdef __cplusplus\n.*\n|#(ifndef|endif|include).*|#define FANWIRE_(\w+_H$|EXPORT).*"
    r"|/\* (clang-format|NOLINT).*)",
    re.M,
)


@dataclass
class Section:
    """The part of a header under one heading, which becomes one page."""

    header: str
    title: str
    preface: str
    preamble: str
    body: str

    @property
    def calls(self) -> list[str]:
        return re.findall(rf"^{EXPORT}[^(;]*?(fanwire_\w+)\(", self.body + self.preamble, re.M)

    @property
    def page(self) -> str:
        return self.calls[0] if self.calls else f"fanwire_{self.header}"


def prose(comment: str) -> str:
    return re.sub(r"^ ?\*? ?", "", comment, flags=re.M).strip()


def escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("^", r"\(ha")
    return re.sub(r"^(?=[.'])", r"\\&", text, flags=re.M)


def filled(text: str) -> str:
    return "".join(f".PP\n{escape(part)}\n" for part in text.split("\n\n") if part)


def verbatim(text: str) -> str:
    return f".PP\n.EX\n{escape(text)}\n.EE\n"


def read_header(top: Path, name: str) -> tuple[str, str]:
    """Returns its opening comment, and its declarations."""
    _, opening, rest = COMMENT.split((top / f"core/include/fanwire/{name}.h").read_text(), 1)
    return re.sub(r" Part of <.*?>\.", "", prose(opening)), PLUMBING.sub("", rest)


def read_sections(top: Path) -> list[Section]:
    sections = []
    for header in HEADERS:
        opening, code = read_header(top, header)
        summary, _, preface = opening.partition("\n\n")
        first, *rest = re.split(r"^/\* ---- (.*?) -+ \*/$", code, flags=re.M)
        titles, bodies = rest[::2] or [summary.split(".")[0]], rest[1::2] or [""]
        for title, body in zip(titles, bodies):
            sections.append(Section(header, title, preface, first, body))
            first = ""
    return sections


def declarations(code: str) -> str:
    """Without the export macro, and with the lines that continue a call moved left as far."""
    indent = " " * len(EXPORT)

    def shift(call: re.Match[str]) -> str:
        return call[1].replace(f"\n{indent}", "\n")

    return verbatim(re.sub(f"{EXPORT}(.*?;)", shift, code, flags=re.S)) if code else ""


def describe(body: str) -> str:
    """Each run of declarations, followed by the comment that stands above it."""
    first, *rest = COMMENT.split(body)
    parts = []
    for comment, code in [("", first), *zip(rest[::2], rest[1::2])]:
        described, *others = re.split(r"\n\n+(?=\S)", code.strip("\n"))
        parts.append(declarations(described))
        parts.append(f".RS 4\n{filled(prose(comment))}.RE\n" if comment else "")
        parts += map(declarations, others)
    return "".join(parts)


def usage_of(source: Path) -> str:
    literals = re.findall(r'char (?:usage|help)\[\] =\s*(".*?");\n', source.read_text(), re.S)[0]
    return str(ast.literal_eval(f"({literals})"))


class Manual:
    def __init__(self, directory: Path, version: str) -> None:
        self.directory, self.version = directory, version

    def write(self, name: str, number: int, text: str) -> None:
        path = self.directory / f"man{number}/{name}.{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def page(self, names: list[str], number: int, summary: str, **parts: str) -> None:
        text = f'.TH {names[0]} {number} "" "Fanwire {self.version}"\n.nr HY 0\n.nh\n.ad l\n'
        text += f".SH NAME\n{escape(', '.join(names))} \\- {escape(summary)}\n"
        for title, part in parts.items():
            heading = title.upper().replace("_", " ")
            text += f".SH {heading}\n" + part.removeprefix(".PP\n").rstrip() + "\n"
        self.write(names[0], number, text)
        for alias in names[1:]:
            self.write(alias, number, f".so man{number}/{names[0]}.{number}\n")

    def add_api(self, top: Path) -> None:
        sections = read_sections(top)
        summary, _, rules = read_header(top, "fanwire")[0].partition("\n\n")
        index = "".join(f".TP\n.BR {s.page} (3)\n{escape(s.title)}\n" for s in sections)
        self.page(["fanwire"], 3, summary.split(": ")[1][:-1], description=filled(rules) + index)
        for section in sections:
            header = "plugin" if section.header == "plugin" else "fanwire"
            self.page(
                section.calls or [section.page],
                3,
                section.title.lower(),
                synopsis=verbatim(f"#include <fanwire/{header}.h>"),
                description=filled(section.preface) + describe(section.preamble + section.body),
                see_also=".BR fanwire (3)",
            )

    def add_commands(self, top: Path) -> None:
        main = (top / "contrib/cli/main.c").read_text()
        summaries = dict(re.findall(r'"fanwire (\w+)", "(.*?)"', main))
        summaries["conformance"] = "test a transport plugin against its contract"
        for name, source in COMMANDS.items():
            synopsis, *parts = usage_of(top / source).rstrip().split("\n\n")
            text = "".join((verbatim if re.search("^ ", p, re.M) else filled)(p) for p in parts)
            self.page(
                [name],
                1,
                summaries[name.removeprefix("fanwire-")],
                synopsis=verbatim(re.sub(r"^(usage:| +) ", "", synopsis, flags=re.M)),
                description=text,
                see_also=".BR fanwire (1)",
            )
        options = re.findall(
            r"^\| `(FANWIRE_\w+)` \| `?(.*?)`? \| (.*) \|$",
            (top / "docs/options.md").read_text(),
            re.M,
        )
        self.page(
            ["fanwire"],
            1,
            "move data from one process to many",
            synopsis=verbatim("fanwire COMMAND [ARGUMENT...]\nfanwire --version"),
            commands="".join(
                f".TP\n.BR fanwire\\-{name} (1)\n{escape(text)}\n"
                for name, text in summaries.items()
            ),
            environment="".join(
                f".TP\n.B {name}{'=' * bool(preset)}{preset}\n{escape(text.replace('`', ''))}\n"
                for name, preset, text in options
            ),
            see_also=".BR fanwire (3)",
        )


def print_index(top: Path) -> None:
    print("| Topic | Header | Calls, each after `fanwire_` |\n|---|---|---|")
    for section in read_sections(top):
        calls = ", ".join(f"`{call.removeprefix('fanwire_')}`" for call in section.calls)
        header = f"[{section.header}.h](../core/include/fanwire/{section.header}.h)"
        print(f"| {section.title} | {header} | {calls} |")


match sys.argv[1:]:
    case ["man", top, directory, version]:
        manual = Manual(Path(directory), version)
        manual.add_api(Path(top))
        manual.add_commands(Path(top))
    case ["index", top]:
        print_index(Path(top))
    case _:
        sys.exit(__doc__)
