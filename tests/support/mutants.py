"""Copies of the real kernels with a bug planted in them."""

import re

from ridgepoint.files import kernels_root, locate

INCLUDE = re.compile(r'#include [<"]([^>"]+)[>"]')


def mutant(source, *edits):
    """The source and its headers (but for include/) as one file, with each (old, new) applied."""
    seen = set()

    def inline(file):
        if file in seen:
            return ""
        seen.add(file)

        def header(found):
            paths = (folder / found[1] for folder in (file.parent, kernels_root()))
            return next((inline(path) for path in paths if path.is_file()), found[0])

        return INCLUDE.sub(header, file.read_text().replace("#pragma once", ""))

    text = inline(locate(source))
    for old, new in edits:
        assert text.count(old) == 1, f"{old!r} stands {text.count(old)} times in {source}"
        text = text.replace(old, new)
    return text
