import zipfile
from pathlib import Path

import fsspec
import pytest

from tests.released.archive import ARCHIVE, ROOT


@pytest.fixture
def folder(tmp_path) -> Path:
    """The archive on disk. It is also at `ROOT`, where its stores remember their sources to be."""
    memory = fsspec.filesystem("memory")
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
        memory.pipe({f"{ROOT}/{name}": archive.read(name) for name in archive.namelist()})
    yield tmp_path
    memory.rm(ROOT, recursive=True)
