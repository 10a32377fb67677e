import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import distkernels as dk
from distkernels.locations import Location
from distkernels.readers.opening import open_file
from tests.galleries import ingest_gallery, make_gallery
from tests.services import s3_server


def test_a_path_through_a_link_names_the_file_that_the_system_opens(client, tmp_path, monkeypatch):
    (tmp_path / "real/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real/inner")
    for folder, n_sets in ((tmp_path, 1), (tmp_path / "real", 2)):
        np.savez(folder / "d.npz", frames=np.eye(n_sets, 3), offsets=np.arange(n_sets + 1))
    monkeypatch.chdir(tmp_path)
    assert client.ingest("link/../d.npz", "link/../store").sets == 2
    assert (tmp_path / "real/store").is_dir()
    assert Location.of("link/x").url == str(tmp_path / "link/x")


@pytest.mark.parametrize("url", ["abfss://data@firm.dfs.core.windows.net/a@b/g.zarr", "oci://bucket@space/g"])
def test_a_container_is_not_a_credential(url):
    assert Location.of(url).url == url


@pytest.mark.parametrize(
    "url",
    ["s3://key:secret@bucket/g", "abfss://user:secret@firm/g", "https://token@host/g", "az://c/g?sv=1&sig=x"],
)
def test_a_credential_is_refused(url):
    with pytest.raises(dk.InputError, match="put those in the environment"):
        Location.of(url)


def test_a_key_may_hold_two_colons_and_a_read_is_one_request(client, monkeypatch):
    with s3_server(monkeypatch) as s3:
        store = "s3://bucket/team::faces/g::1.zarr"
        ingest_gallery(client, store)
        assert client.gc(store, keep=1).kept == client.verify(store).generations == [1]
        marker, requests = Location.of(store) / "distkernels.json", []
        s3.before = lambda request: requests.append((request["REQUEST_METHOD"], request["PATH_INFO"]))
        assert marker.read() and all(marker.parent.read_many(["distkernels.json"] * 2))
        assert requests == [("GET", "/bucket/team::faces/g::1.zarr/distkernels.json")] * 3


class NeedsFolders(MemoryFileSystem):
    """As SFTP and SMB do."""

    protocol = "folders"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.replace("folders://", "memory://"))

    def pipe_file(self, path, *arguments, **options):
        if not self.isdir(self._parent(path)):
            raise FileNotFoundError(path)
        super().pipe_file(path, *arguments, **options)


def test_a_file_system_that_needs_parent_folders(client, tmp_path):
    fsspec.register_implementation("folders", NeedsFolders, clobber=True)
    store, index = (f"folders://{tmp_path.name}/{name}" for name in ("store", "index"))
    ingest_gallery(client, store)
    client.fit(store, index, kernels="mean")
    sets, labels, _ = make_gallery(first=20, per_class=1)
    assert client.classify(index, sets).labels == labels
    assert client.gc(index, keep=1).kept == client.verify(index).generations == [1]


def test_a_small_source_on_s3_is_read_without_asking_for_its_size(monkeypatch):
    with s3_server(monkeypatch) as s3:
        file, methods = Location.of("s3://bucket/table.csv"), []
        file.write(b"set,x")
        s3.before = lambda request: methods.append(request["REQUEST_METHOD"])
        assert (open_file(file).read(), methods) == (b"set,x", ["GET"])
