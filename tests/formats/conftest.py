import functools

import pytest

import kettle


@pytest.fixture(scope="session")
def check():
    with kettle.Pool(1) as pool:
        yield functools.partial(pool.check, timing=False, seed=1, target="cpu")
