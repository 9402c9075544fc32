"""The real models that tests run on."""

import anyio
import pytest

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DESK_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture(scope="session")
def llama():
    """Skip where llama.cpp does not load."""
    from handrail import ConfigurationError
    from handrail._models.local.server import import_llama

    try:
        import_llama()
    except ConfigurationError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def small_model(llama):
    """Its GGUF file, downloaded and converted on first use."""
    return _weights(SMALL_MODEL)


@pytest.fixture(scope="session")
def desk_model(llama):
    """That of the refunds example."""
    return _weights(DESK_MODEL)


def _weights(name):
    from handrail import ConfigurationError
    from handrail._models.local.weights import find_weights

    try:
        return anyio.run(find_weights, name)
    except ConfigurationError as error:
        pytest.skip(str(error))
