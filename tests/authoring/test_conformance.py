"""Every installed model passes the kit that outsiders get. A new entry point is covered on arrival."""


def test_conforms(zoo_check):
    assert zoo_check().ok
