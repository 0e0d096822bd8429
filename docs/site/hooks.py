"""Build the site from pages whose links are written for the repository.

The README becomes the home page. Every other file or folder that a page links to, such as a
notebook or a worked model, becomes a page under ``repository/``.
"""

import json
import logging
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from pygments.formatters import HtmlFormatter

ROOT = Path(__file__).resolve().parents[2]
# Code comes first, so that nothing inside it is taken for a link.
LINK = re.compile(r"(`+).+?\1|\]\((?P<path>[^)#:\s]+)(?P<anchor>#[^)\s]*)?\)", re.DOTALL)
# Folders and these kinds of file become pages. Others, such as images, are copied.
SHOWN = ("", ".md", ".ipynb", ".py", ".R", ".toml", ".yml")

log = logging.getLogger("mkdocs.hooks")


def address(path: Path) -> str:
    """Return where a file or folder of the repository lies among the site's sources."""
    name = path.relative_to(ROOT).as_posix()
    if name == "README.md":
        return "index.md"
    if path.suffix == ".md" or path.suffix not in SHOWN:
        return name.removeprefix("docs/") if name.startswith("docs/") else f"repository/{name}"
    return f"repository/{name}.md"


def fenced(text: str, language: str) -> str:
    """Return text as a block of code."""
    return f"````{language}\n{text.rstrip()}\n````"


def notebook(path: Path) -> Iterator[str]:
    """Yield a notebook's text, code and saved results as Markdown."""
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        source = "".join(cell["source"])
        yield source if cell["cell_type"] == "markdown" else fenced(source, "python")
        for output in cell.get("outputs", []):
            data = output.get("data", {"text/plain": output.get("text", "")})
            if image := "".join(data.get("image/png", "")).replace("\n", ""):
                yield f'<img alt="The figure that this draws" src="data:image/png;base64,{image}">'
            elif text := "".join(data.get("text/plain", "")):
                yield fenced(text, "text")


def markdown(path: Path) -> str:
    """Return the page for a file or folder, with links as the repository would have them."""
    title = f"# {path.relative_to(ROOT).as_posix()}\n\n"
    if path.is_dir():
        names = sorted(child.name for child in path.glob("[!._]*"))
        return title + "\n".join(f"- [`{name}`]({name})" for name in names)
    if path.suffix == ".ipynb":
        return "\n\n".join(notebook(path))
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    return title + fenced(text, "python" if path.suffix == ".py" else "text")


def convert(path: Path) -> tuple[str, list[Path]]:
    """Return a page with its links pointing into the site, and the paths that it links to."""
    folder, targets = path if path.is_dir() else path.parent, []

    def relink(match: re.Match[str]) -> str:
        target = (folder / match["path"]).resolve() if match["path"] else None
        if target is None or not (target.exists() and target.is_relative_to(ROOT)):
            return match[0]  # MkDocs warns of it, if it is a link.
        targets.append(target)
        relative = posixpath.relpath(address(target), posixpath.dirname(address(path)) or ".")
        return f"]({relative}{match['anchor'] or ''})"

    def unescape(row: re.Match[str]) -> str:
        # Code in a table needs its bars escaped in the repository, but here would show the escapes.
        return re.sub(r"`[^`]+`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"(?m)^\|.*", unescape, LINK.sub(relink, markdown(path))), targets


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Convert the pages, and add all that they link to."""
    pending = [
        ROOT / "README.md",
        *(ROOT / "docs" / f.src_uri for f in files.documentation_pages()),
    ]
    for path in pending:
        if path.suffix not in SHOWN:
            content: str | bytes = path.read_bytes()
        else:
            content, targets = convert(path)
            pending += [target for target in dict.fromkeys(targets) if target not in pending]
        if file := files.get_file_from_path(address(path)):
            files.remove(file)
        listed = not address(path).startswith("repository/")
        inclusion = InclusionLevel.INCLUDED if listed else InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, address(path), content=content, inclusion=inclusion))
    colours = HtmlFormatter(style="default").get_token_style_defs(".highlight")
    files.append(File.generated(config, "site/code.css", content="\n".join(colours)))
    return files


def on_post_build(config: MkDocsConfig) -> None:
    """Warn of any name in ``zeromass.__all__`` that the API reference leaves out."""
    for name in griffe.load("zeromass", search_paths=[ROOT]).exports:
        try:
            config.plugins["autorefs"].get_item_url(f"zeromass.{name}")
        except KeyError:
            log.warning("zm.%s is on no page under docs/api/.", name)
