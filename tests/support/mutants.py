"""Copies of the real kernels with a bug planted in them."""

import re

from ridgepoint.plan.keys import source_files


def mutant(source, *edits):
    """The source and its headers (but for ptx/) as one file, with each (old, new) applied."""
    files = {file.name: file for file in source_files(source) if file.parent.name != "ptx"}
    files.pop("formats.cuh", None)  # The wrappers include it too.

    def inline(name):
        if name not in files:
            return ""
        text = files.pop(name).read_text().replace("#pragma once", "")
        return re.sub(include, lambda found: inline(found[1]), text)

    include = rf'#include [<"]({"|".join(map(re.escape, files))})[>"]'
    text = inline(source.rpartition("/")[2])
    for old, new in edits:
        assert text.count(old) == 1, f"{old!r} stands {text.count(old)} times in {source}"
        text = text.replace(old, new)
    return text
