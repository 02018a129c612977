import pytest

from benchmarks.stand_ins import save_random_owl


@pytest.fixture(scope="session")
def tiny_owlv2(tmp_path_factory):
    """A directory with an OWLv2 of random weights."""
    directory = tmp_path_factory.mktemp("tiny-owlv2")
    layers = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    save_random_owl(directory, layers | {"num_hidden_layers": 2}, image_size=128, version="Owlv2")
    return directory
