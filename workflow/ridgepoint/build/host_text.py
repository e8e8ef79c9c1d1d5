"""Rewrites preprocessed CUDA as C++ for the CPU executor.

What g++ cannot compile becomes a call of `executor::unsupported`. So a kernel is skipped only if it
comes to such a place, whatever else its file holds.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePath
from typing import Any

_MARKER = re.compile(r'# (\d+) "(.*)"[ \d]*')
_LITERAL = r"""R"(?P<d>\w*)\(.*?\)(?P=d)"|"(?:\\.|[^"\\\n])*"|'(?:\\.\w*|[^'\\\n])'"""
_EXTERN_SHARED = re.compile(
    r"\b(?:extern(?P<a>[^;{}=]*?)\bthread_local|thread_local(?P<b>[^;{}=]*?)\bextern)\b"
    r"(?P<type>[^;{}=]*?)\b(?P<name>\w+)\s*(?P<sizes>(?:\[[^\]]*\]\s*)+)[^;{}]*;"
)
_CONSTRUCT = re.compile(
    rf"{_LITERAL}|(?P<asm>\b(?:asm|__asm|__asm__)\s*(?:(?:volatile|__volatile__)\s*)?\()"
    r"|(?<!operator)<<<(?P<launch>[^;]*?)>>>(?=\s*\()",
    re.DOTALL,
)
_BRACKET = re.compile(rf"{_LITERAL}|[(){{}}]", re.DOTALL)
_SCOPE = re.compile(
    rf"{_LITERAL}|\bnamespace\s+(?P<namespace>[\w:]+)\s*{{|[{{}}]|\b(?<!::)(?P<function>\w+)\s*\(",
    re.DOTALL,
)
_ENTRY = re.compile(r"(?<=executor::call\(&)(\w+)(?=,)")
_ENDS_A_SIGNATURE = re.compile(r"\)(?:\s|const|noexcept|override|final|&|->[^;{}]*)*$")
_PLACE = re.compile(r"^unit:(\d+):(\d+): +(?:(?:fatal )?error: (.*)|required from.*)", re.M)


def _lacks(what: str) -> str:
    return f"executor::unsupported({json.dumps(what)})"


def _spliced(code: str, start: int, end: int, new: str) -> str:
    """Keeps the number of lines, by which the fixed ones find their places."""
    lost = code.count("\n", start, end) - new.count("\n")
    return code[:start] + new + "\n" * lost + code[end:]


def _closing(code: str, start: int) -> int:
    """The place after the bracket that closes the one at `start`."""
    depth = 0
    for found in _BRACKET.finditer(code, start):
        depth += (found[0] in "({") - (found[0] in ")}")
        if depth == 0:
            return found.end()
    return len(code)


def _callee_start(code: str, end: int) -> int:
    """Where the name of the kernel starts that ends at `end`, with any template arguments."""
    place, depth = len(code[:end].rstrip()), 0
    while place and (depth or code[place - 1] in ">)"):
        place -= 1
        depth += (code[place] in ">)") - (code[place] in "<(")
        if depth == 0 and code[place] == "(":
            return place
    name = re.search(r"[\w:]*\s*$", code[max(0, place - 200) : place])
    return place - len(name[0] if name else "")


def _translated(code: str) -> str:
    for found in reversed(list(_EXTERN_SHARED.finditer(code))):
        name, element = found["name"], f"{found['a'] or found['b'] or ''}{found['type']}"
        memory = f"reinterpret_cast<decltype({name})>(executor::extern_shared)"
        code = _spliced(code, *found.span(), f"{element} (&{name}){found['sizes']} = {memory};")
    for found in reversed(list(_CONSTRUCT.finditer(code))):
        start, end = found.span()
        if found["asm"]:
            end = _closing(code, end - 1)
            is_empty = re.match(r'\s*""\s*[:)]', code[found.end() : end])
            new = "" if is_empty else _lacks("inline PTX")
        elif found["launch"]:
            start = _callee_start(code, start)
            kernel = f"[=](auto... each) {{ {code[start : found.start()]}(each...); }}"
            new = f"executor::configured({kernel}, {found['launch']})"
        else:
            continue
        code = _spliced(code, start, end, new)
    return code


def _with_namespaces(code: str) -> str:
    """The symbol of an extern "C" kernel does not say its namespace, which its entry must name.
    Where several functions have that name, a global one is meant, or else the last."""
    entered, scopes, found_in = set(_ENTRY.findall(code)), list[str](), dict[str, str]()
    for found in _SCOPE.finditer(code) if entered else ():
        if found[0].endswith("{"):
            scopes.append(f"{found['namespace']}::" if found["namespace"] else "")
        elif found[0] == "}":
            del scopes[-1:]
        elif found["function"] in entered and found_in.get(found["function"]) != "":
            found_in[found["function"]] = "".join(scopes)
    return _ENTRY.sub(lambda entry: found_in.get(entry[1], "") + entry[1], code)


def _functions(code: str) -> Iterator[tuple[range, range]]:
    """The places of each function's signature and of its body."""
    place = 0
    while found := _BRACKET.search(code, place):
        start, place = found.span()
        if found[0] == "{" and _ENDS_A_SIGNATURE.search(code, max(0, start - 200), start):
            place = _closing(code, start)
            first = max(code.rfind(sign, 0, start) for sign in ";{}") + 1
            yield range(first, start), range(start, place)


@dataclass
class Unit:
    """A preprocessed source. The lines of the system's and the executor's headers are `fixed`, and
    empty in `code`. `origins` are the files and lines that the others come from."""

    code: str
    fixed: dict[int, str]
    origins: dict[int, tuple[str, int]]

    @classmethod
    def of(cls, preprocessed: str, executor: str) -> "Unit":
        lines, fixed, origins = preprocessed.split("\n"), {}, {}
        file, number = "", 0
        for index, line in enumerate(lines):
            if marker := _MARKER.fullmatch(line):
                file, number, lines[index] = marker[2], int(marker[1]), ""
                continue
            if file.startswith(("/usr/include/", "/usr/lib/", executor)) or "/include/c++/" in file:
                fixed[index], lines[index] = line, ""
            else:
                origins[index] = file, number
            number += 1
        return cls(_with_namespaces(_translated("\n".join(lines))), fixed, origins)

    @property
    def uses_extern_shared(self) -> bool:
        return "(executor::extern_shared)" in self.code

    @property
    def text(self) -> str:
        """It is marked as a system header, since parts of it are."""
        lines = (self.fixed.get(i, line) for i, line in enumerate(self.code.split("\n")))
        return '# 1 "unit" 3\n' + "\n".join(lines)

    def line_table(self, toolkit: str) -> str:
        """C++ that exports, as JSON, where each run of the source's own lines is from: its first
        line in `text`, its length, its file and its first line there."""
        runs: list[list[Any]] = []
        own = ((i, *at) for i, at in self.origins.items() if toolkit not in os.path.normpath(at[0]))
        for (file, shift), lines in groupby(own, lambda line: (line[1], line[2] - line[0])):
            first, *others = (index for index, _, _ in lines)
            runs.append(
                [
                    first + 1,
                    max(others, default=first) - first + 1,
                    PurePath(file).name,
                    first + shift,
                ]
            )
        exported = 'extern "C" __attribute__((visibility("default")))'
        return f"\n{exported} const char* const executor_lines = {json.dumps(json.dumps(runs))};\n"

    def _errors(self, said: str) -> Iterator[tuple[int, str]]:
        """Each error's place in `code`. That of an error in a header's template is where it is
        used."""
        starts = [0, *(found.end() for found in re.finditer("\n", self.code))]
        users: list[tuple[int, int]] = []
        for found in _PLACE.finditer(said):
            line, column = int(found[1]) - 1, int(found[2]) - 1
            if line in self.origins:
                users.append((line, column))
            if found[3]:
                line, column = users[-1 if line in self.origins else 0] if users else (0, 0)
                file, number = self.origins.get(line, ("", 0))
                where = f"{PurePath(file).name}:{number}" if file else "a header"
                yield starts[line] + column, f"what {where} needs: {found[3]}"
                users = []

    def drop_failed_functions(self, said: str) -> str:
        """Replaces the body of each function that has an error in g++'s output, and removes one
        with an error in its signature. If none has either, returns the first error."""
        errors = list(self._errors(said))
        before = self.code
        for signature, body in reversed(list(_functions(self.code))):
            if any(place in signature for place, _ in errors):
                self.code = _spliced(self.code, signature.start, body.stop, "")
            elif what := next((what for place, what in errors if place in body), ""):
                self.code = _spliced(self.code, body.start, body.stop, f"{{ {_lacks(what)}; }}")
        if self.code != before:
            return ""
        return errors[0][1] if errors else f"what it needs: {said.strip()[:300]}"
