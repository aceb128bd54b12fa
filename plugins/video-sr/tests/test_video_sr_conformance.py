import pytest


@pytest.mark.zoo_models("zoo-plugin-video-sr")
def test_conforms(zoo_check):
    zoo_check()
