"""Reading the README and the pages under docs/: their examples, links and headings."""

import re
import shlex
import tomllib
from dataclasses import dataclass
from pathlib import Path

from harness import CHECKOUT

PAGES = [
    CHECKOUT / "README.md",
    CHECKOUT / "CONTRIBUTING.md",
    *sorted(CHECKOUT.glob("docs/**/*.md")),
]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
PROMPT = re.compile(r"^\w*\$ ", re.MULTILINE)
TOP_KEYS = {"jobs", "data", "env", "snapshot"}
CONFIG_KEYS = {"name", "targets", "notify"}


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str
    # The last thing in backticks before it, which names the file that it is to be saved as.
    file: str

    def __str__(self):
        return f"{self.page.relative_to(CHECKOUT)}:{self.line}"

    def commands(self):
        """Each command, with the output that is shown for it."""
        text = self.text.replace("\\\n", "")
        if self.language == "sh":
            return [(line, "") for line in text.splitlines() if shlex.split(line, comments=True)]
        if self.language in ("console", "text"):
            return [part.partition("\n")[::2] for part in PROMPT.split(text)[1:]]
        return []


def blocks(*pages):
    for page in pages or PAGES:
        text = page.read_text()
        for found in FENCE.finditer(text):
            before = text[: found.start()]
            named = re.findall(r"`([^`\n]+)`", FENCE.sub("", before)) or [""]
            yield Block(page, before.count("\n") + 1, found[2], found[3], named[-1])


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def labq_words(command):
    """The calls of labq in a line for a shell, also in a pipe or through ssh."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    calls, words = [], []
    for word in [*lexer, ";"]:
        if not re.fullmatch(r"[();<>|&]+", word):
            words.append(word)
            continue
        while words and (re.match(r"\w+=", words[0]) or (words[0] == "ssh" and "labq" in words)):
            words = words[words.index("labq") if words[0] == "ssh" else 1 :]
        if words[:2] == ["cargo", "run"] and "--" in words and "--example" not in words:
            calls.append(["labq", *words[words.index("--") + 1 :]])
        elif words[:1] in (["labq"], ["ludwig"], ["ludwig-status"]):
            calls.append(words if words[0] == "labq" else ["labq", *words])
        words = []
    return calls


def is_config(text):
    return bool(keys := tomllib.loads(text).keys()) and keys <= CONFIG_KEYS


def completed(text):
    """A whole file. An excerpt gets what it takes for granted: its job, a command, data sets."""
    if tomllib.loads(text).keys() - TOP_KEYS - CONFIG_KEYS and not re.search(r"(?m)^\[", text):
        text = (
            "[jobs.train]\n" + ("" if re.search(r"(?m)^resume", text) else "resume = true\n") + text
        )
    document = tomllib.loads(text)
    for name, job in document.get("jobs", {}).items():
        if name != "ludwig" and not job.keys() & {"command", "python"}:
            header = f"[jobs.{name}]\n"
            text = text if header in text else f"{text}\n{header}"
            text = text.replace(header, f"{header}command = 'true'\n")
    for name in set(re.findall(r"\{data\.(\w+)\}", text)) - document.get("data", {}).keys():
        text += f"\n[data.{name}]\npath = '{name}'\n"
    return text
