import functools

import pytest

from sotarl.settings import compose

compose_files = compose.compose_files
# As `sotarl.train` gives it to Hydra.
SMOKE = ["budget='smoke'"]


@functools.cache
def smoke_files(root, folders):
    return compose_files(root, SMOKE, folders)


@pytest.fixture(autouse=True)
def files_composed_once(request, monkeypatch):
    """Hydra takes half of a short call of `sotarl.train`. The tests of the call itself use it each time."""

    def cached(root, overrides, folders):
        is_plain = overrides == SMOKE and folders == (compose.CONFIGS,)
        return smoke_files(root, folders) if is_plain else compose_files(root, overrides, folders)

    if request.path.name != "test_python_api.py":
        monkeypatch.setattr(compose, "compose_files", cached)
