"""An MkDocs hook that lays the site out as the repository is, so that links work in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
LINKED = [
    *("README.md", "LICENSE", "NOTICE", "CITATION.cff"),
    *("examples/*.*", "search/README.md", "search/srbench/*.*", "train/*.*"),
]


def on_files(files, config):
    theme = [file for file in files if file.src_dir != config.docs_dir]
    pages = [f"docs/{file.src_uri}" for file in files if file.src_dir == config.docs_dir]
    linked = [str(path.relative_to(ROOT)) for pattern in LINKED for path in ROOT.glob(pattern)]
    place = (str(ROOT), config.site_dir, config.use_directory_urls)
    return Files([*theme, *(File(path, *place) for path in pages + linked)])
