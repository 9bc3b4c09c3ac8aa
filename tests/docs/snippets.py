"""Finds the code in README.md and docs/. As a program, it writes each C++ snippet to FOLDER.

A snippet is named by its page, its heading and its place among those of its language there:
"api.buffers.2". A line that starts with "// In another process" begins a new one.
"""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Snippet(NamedTuple):
    page: Path  # From the root.
    line: int
    code: str


def snippets(language: str) -> dict[str, Snippet]:
    found = {}
    counts: Counter[str] = Counter()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text(encoding="utf-8")
        section = page.stem
        for match in re.finditer(r"^##+ ([^\n]*)|^```(\w*)\n(.*?)^```", text, re.M | re.S):
            if match[1]:
                section = page.stem + "." + re.sub(r"\W+", "_", match[1].lower())
            elif match[2] == language:
                line = text.count("\n", 0, match.start(3)) + 1
                for code in re.split(r"^(?=// In another process)", match[3], flags=re.M):
                    counts[section] += 1
                    name = f"{section}.{counts[section]}"
                    found[name] = Snippet(page.relative_to(ROOT), line, code)
                    line += code.count("\n")
    return found


def write_cpp(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        folder / f"{name}.inc": f'#line {line} "{page}"\n{code}'
        for name, (page, line, code) in snippets("cpp").items()
    }
    for stale in set(folder.glob("*.inc")) - files.keys():
        stale.unlink()
    for file, text in files.items():
        if not file.exists() or file.read_text(encoding="utf-8") != text:  # Spares a rebuild.
            file.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_cpp(Path(sys.argv[1]))
