"""A hook for MkDocs: the site's first page is the README, with its links made to fit."""

from pathlib import Path

README = Path(__file__).parent.parent / "README.md"


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "index.md":
        return README.read_text(encoding="utf-8").replace("](docs/", "](")
    return markdown
