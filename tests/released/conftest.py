import json
import shutil
import tarfile
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).with_name("d26bbf7.tar.xz")


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def released(unpacked, tmp_path, monkeypatch):
    """The archive's index, with a fresh copy of its files as the working directory."""
    shutil.copytree(unpacked, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("index.json").read_text())
