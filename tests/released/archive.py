"""What release 0.1.0 stored, and what it said of it; see ``write_format_1.py``."""

import json
import unicodedata
import zipfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("format-1.zip")
ROOT = "memory://released"

with zipfile.ZipFile(ARCHIVE) as archive:
    EXPECTED = json.loads(archive.read("expected.json"))


def composed(texts):
    """Names are the same if their NFC is."""
    return [unicodedata.normalize("NFC", text) if isinstance(text, str) else text for text in texts]
