import json

import msgspec
import pytest

from wheelkiln.errors import WheelkilnError
from wheelkiln.model.formats import Document, Extensible
from wheelkiln.system.files import decode_text, replacing
from wheelkiln.system.formats import load_document, save_document


class Item(Extensible):
    name: str
    note: str = ""


class Shelf(Document):
    items: list[Item]
    by_name: dict[str, Item] = msgspec.field(default_factory=dict)


def test_unknown_fields_survive_at_every_depth(tmp_path):
    item = {"name": "a", "later": {"nested": [1, None]}}
    content = {"schema": 1, "items": [item], "by_name": {"a": item}, "top": True}
    path = tmp_path / "shelf.json"
    path.write_text(json.dumps(content), encoding="utf-8-sig")
    save_document(path, load_document(path, Shelf, ""))
    assert json.loads(path.read_text()) == content


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"schema": 2, "items": 5}', "from a newer wheelkiln"),
        ('{"schema": 1, "items": [{}]}', "missing required field `name`.*Restore it"),
        ('{"items": []}', "states no schema"),
        ("[]", "states no schema"),
        ('{"schema": 1, "it', "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, text, said):
    (tmp_path / "shelf.json").write_text(text)
    with pytest.raises(WheelkilnError, match=f"shelf.json.*{said}"):
        load_document(tmp_path / "shelf.json", Shelf, "Restore it.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_bom_is_dropped(encoding):
    assert decode_text("1.0 # é\r\n".encode(encoding)) == "1.0 # é\r\n"


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("latin-1", 2)])
def test_another_encoding_is_named_as_the_cause(encoding, line):
    with pytest.raises(WheelkilnError, match=f"VERSION, line {line}: this is not UTF-8"):
        decode_text("1.0\n# é\n".encode(encoding), "VERSION")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(RuntimeError), replacing(path) as partial:
        partial.write_text("half")
        raise RuntimeError
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
