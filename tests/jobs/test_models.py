"""Jobs that name a model."""

import numpy as np
import pytest
from PIL import Image

import distkernels as dk

transformers = pytest.importorskip("transformers")


def test_a_model_in_the_current_folder_fails_as_an_input_and_is_found_from_elsewhere(
    client, tmp_path, monkeypatch
):
    (tmp_path / "photos/a/clip").mkdir(parents=True)
    for shade in (0, 200):
        Image.fromarray(np.full((32, 32), shade, np.uint8)).save(tmp_path / f"photos/a/clip/{shade}.png")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.ViTModel(transformers.ViTConfig(image_size=32, **sizes)).save_pretrained(tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dk.InputError):
        client.ingest("photos", "store.zarr", features="tiny")
    job = client.job(client.jobs()[0].job)
    with pytest.raises(dk.InputError, match="Cannot use the model"):
        job.result()

    (tmp_path / "tiny/preprocessor_config.json").write_text('{"size": 32}')
    monkeypatch.chdir(tmp_path / "photos")
    assert client.resume(job.id).result().added == 1
