import pytest


@pytest.fixture(scope="package", autouse=True)
def quick_compilation():
    """On inputs this small, JAX's optimiser takes longer than the code that it makes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        yield
