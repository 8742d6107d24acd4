"""A hook for MkDocs: adds the JSON schema of `[tool.wheelkiln]` to the site, as `schema.json`."""

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from wheelkiln.cli.json_schema import schema_text


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the schema."""
    files.append(File.generated(config, "schema.json", content=schema_text()))
    return files
